#include "kernels/dropout.h"
#include "ops/bias_gelu.h"
#include "ops/cpu/common.h"
#include "ops/dropout.h"
#include "ops/rope.h"
#include "ops/swiglu.h"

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

at::Tensor fused_swiglu(const at::Tensor& gate, const at::Tensor& x) {
  if (!are_dense_alike(gate, x)) return plain::swiglu(gate, x);
  at::Tensor y = x.new_empty(x.sizes());
  at::parallel_for(0, x.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    kernels::swiglu({end - first, input_from(gate, 0, first), input_from(x, 0, first), output_from(y, 0, first)});
  });
  return y;
}

std::tuple<at::Tensor, at::Tensor> fused_swiglu_backward(const at::Tensor& dy, const at::Tensor& gate,
                                                         const at::Tensor& x) {
  if (!are_dense_alike(gate, x, dy)) return plain::swiglu_backward(dy, gate, x);
  const at::Tensor dgate = x.new_empty(x.sizes()), dx = x.new_empty(x.sizes());
  at::parallel_for(0, x.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    kernels::swiglu_backward({end - first, input_from(dy, 0, first), input_from(gate, 0, first),
                              input_from(x, 0, first), output_from(dgate, 0, first), output_from(dx, 0, first)});
  });
  return {dgate, dx};
}

at::Tensor fused_rope(const at::Tensor& x, const at::Tensor& angles, bool inverse) {
  if (!is_dense(x) || !is_dense_float(angles)) return plain::rope(x, angles, inverse);
  at::Tensor y = x.new_empty(x.sizes());
  at::parallel_for(0, x.size(0), grain_for(x.size(1)), [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      kernels::rope({.width = x.size(1),
                     .head_width = angles.size(1),
                     .inverse = inverse,
                     .angles = row(angles, i % angles.size(0)),
                     .x = input_from(x, i),
                     .y = output_from(y, i)});
    }
  });
  return y;
}

at::Tensor fused_dropout(const at::Tensor& x, const at::Tensor& keys, int64_t salt, int64_t threshold, double scale) {
  if (!is_dense(x)) return plain::dropout(x, keys, salt, threshold, scale);
  at::Tensor y = x.new_empty(x.sizes());
  const int64_t width = x.size(1);
  at::parallel_for(0, x.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    while (first < end) {
      const int64_t count = std::min(end - first, width - first % width);
      kernels::dropout({.count = count,
                        .first = static_cast<uint32_t>(keys.const_data_ptr<int64_t>()[first / width] + first % width),
                        .salt = static_cast<uint32_t>(salt),
                        .threshold = static_cast<uint32_t>(threshold),
                        .scale = static_cast<float>(scale),
                        .x = input_from(x, 0, first),
                        .y = output_from(y, 0, first)});
      first += count;
    }
  });
  return y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("bias_gelu", TORCH_FN(fused_bias_gelu));
  library.impl("bias_gelu_backward", TORCH_FN(fused_bias_gelu_backward));
  library.impl("swiglu", TORCH_FN(fused_swiglu));
  library.impl("swiglu_backward", TORCH_FN(fused_swiglu_backward));
  library.impl("rope", TORCH_FN(fused_rope));
  library.impl("dropout", TORCH_FN(fused_dropout));
}

}  // namespace diptych::ops::cpu
