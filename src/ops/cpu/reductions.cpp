#include "ops/reductions.h"

#include <cmath>
#include <numeric>

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

// The parts do not depend on the threads, so neither does the rounding.
at::Tensor find_norm(const at::Tensor& values) {
  if (!is_dense_float(values)) return plain::norm(values);
  const float* data = values.const_data_ptr<float>();
  std::vector<float> parts(ceil_div(values.numel(), kValuesPerThread));
  for_each_task(std::ssize(parts), [&](int64_t part) {
    const int64_t first = part * kValuesPerThread;
    parts[part] = kernels::sum_of_squares(data + first, std::min(kValuesPerThread, values.numel() - first));
  });
  return values.new_empty({}).fill_(std::sqrt(std::accumulate(parts.begin(), parts.end(), 0.0)));
}

std::tuple<at::Tensor, at::Tensor> sum_rows(const at::Tensor& x, at::ScalarType type) {
  const bool is_cast = x.scalar_type() != type;
  if (!is_dense(x) || (is_cast && type != at::kBFloat16)) return plain::cast_and_sum(x, type);
  const at::Tensor rounded = is_cast ? x.new_empty(x.sizes(), type) : at::Tensor();
  const at::Tensor totals = sum_over_rows(x, 1, [&](int64_t first, int64_t rows, float* sums) {
    kernels::sum_columns({rows, x.size(1), input_from(x, first), rows_from<kernels::Bf16>(rounded, first), sums});
  });
  return {rounded, totals[0]};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("norm", TORCH_FN(find_norm));
  library.impl("cast_and_sum", TORCH_FN(sum_rows));
}

}  // namespace diptych::ops::cpu
