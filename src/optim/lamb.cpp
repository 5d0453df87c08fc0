#include "optim/lamb.h"

#include <ATen/ops/stack.h>

namespace diptych {
namespace {

constexpr int64_t kBlock = ParameterStore::kAlignment;

at::Tensor block_norms(const at::Tensor& flat) { return flat.view({-1, kBlock}).norm(2, 1); }

}  // namespace

// In two stages, because one fp32 sum over 10^7 values loses digits. The ranks exchange blocks and not their own
// totals, so that the order of the sum does not depend on where a slice ends.
at::Tensor trust_ratios(const std::vector<Parameter*>& parameters, const at::Tensor& weights,
                        const at::Tensor& directions, const Group& owners) {
  const at::Tensor squares = owners.all_gather(at::stack({block_norms(weights), block_norms(directions)}, 1).square_());
  std::vector<at::Tensor> totals;
  for (const Parameter* parameter : parameters) {
    const auto [begin, end] = ParameterStore::extent(*parameter);
    totals.push_back(squares.slice(0, begin / kBlock, end / kBlock).sum(0));
  }
  const at::Tensor norms = at::stack(totals, 1).sqrt_();  // [2, parameters]
  return norms[0].clamp_max(kLambNormCap).div_(norms[1]).masked_fill_(norms.eq(0).any(0), 1);
}

}  // namespace diptych
