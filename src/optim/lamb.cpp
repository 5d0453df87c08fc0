#include "optim/lamb.h"

#include <ATen/ops/stack.h>

namespace diptych {
namespace {

constexpr int64_t kBlock = kParameterAlignment;

at::Tensor block_norms(const at::Tensor& flat) { return flat.view({-1, kBlock}).norm(2, 1); }

}  // namespace

// In two stages, because one fp32 sum over 10^7 values loses digits.
at::Tensor trust_ratios(const std::vector<Parameter*>& parameters, ParameterStore& store) {
  const at::Tensor squares =
      at::stack({block_norms(store.flat_values()), block_norms(store.flat_grads())}, 1).square_();
  const Extent counted = store.counted();
  std::vector<at::Tensor> totals;
  for (const Parameter* parameter : parameters) {
    const auto [begin, end] = parameter->extent();
    totals.push_back(
        squares.slice(0, std::max(begin, counted.begin) / kBlock, std::min(end, counted.end) / kBlock).sum(0));
  }
  const at::Tensor norms = at::stack(totals, 1);  // [2, parameters]
  store.add_up(norms);
  norms.sqrt_();
  return norms[0].clamp_max(kLambNormCap).div_(norms[1]).masked_fill_(norms.eq(0).any(0), 1);
}

}  // namespace diptych
