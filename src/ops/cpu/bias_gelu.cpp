#include "ops/bias_gelu.h"

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

at::Tensor fused_bias_gelu(const at::Tensor& x, const at::Tensor& bias, int64_t form) {
  if (!is_dense(x) || !is_dense_float(bias)) return plain::bias_gelu(x, bias, form);
  at::Tensor y = x.new_empty(x.sizes());
  at::parallel_for(0, x.size(0), grain_for(x.size(1)), [&](int64_t first, int64_t end) {
    kernels::bias_gelu({.rows = end - first,
                        .width = x.size(1),
                        .form = static_cast<Gelu>(form),
                        .x = input_from(x, first),
                        .bias = row(bias),
                        .y = output_from(y, first)});
  });
  return y;
}

std::tuple<at::Tensor, at::Tensor> fused_bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x,
                                                            const at::Tensor& bias, int64_t form) {
  if (!is_dense(dy) || !is_dense(x) || !is_dense_float(bias)) return plain::bias_gelu_backward(dy, x, bias, form);
  const at::Tensor dx = x.new_empty(x.sizes());
  const at::Tensor totals = sum_over_rows(x, 1, [&](int64_t first, int64_t rows, float* sums) {
    kernels::bias_gelu_backward({.rows = rows,
                                 .width = x.size(1),
                                 .form = static_cast<Gelu>(form),
                                 .dy = input_from(dy, first),
                                 .x = input_from(x, first),
                                 .bias = row(bias),
                                 .dx = output_from(dx, first),
                                 .dbias = sums});
  });
  return {dx, totals[0]};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("bias_gelu", TORCH_FN(fused_bias_gelu));
  library.impl("bias_gelu_backward", TORCH_FN(fused_bias_gelu_backward));
}

}  // namespace diptych::ops::cpu
