#include "ops/bias_gelu.h"

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

gpu::BiasGelu arguments(const at::Tensor& x, const at::Tensor& bias, int64_t form, const at::Tensor& out) {
  return {.rows = x.size(0),
          .width = x.size(1),
          .form = static_cast<Gelu>(form),
          .type = kernel_type(x.scalar_type()),
          .x = values(x),
          .bias = floats(bias),
          .out = values(out)};
}

at::Tensor forward(const at::Tensor& x, const at::Tensor& bias, int64_t form) {
  if (!is_packed(x) || !is_packed_float(bias)) return plain::bias_gelu(x, bias, form);
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::bias_gelu, x, arguments(x, bias, form, y));
  return y;
}

std::tuple<at::Tensor, at::Tensor> backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& bias,
                                            int64_t form) {
  if (!is_packed(x) || !is_packed(dy) || dy.scalar_type() != x.scalar_type() || !is_packed_float(bias)) {
    return plain::bias_gelu_backward(dy, x, bias, form);
  }
  const at::Tensor dx = x.new_empty(x.sizes());
  const at::Tensor parts = bias.new_empty({gpu::parts_for(x.size(0)), x.size(1)});
  gpu::BiasGelu args = arguments(x, bias, form, dx);
  args.dy = values(dy);
  args.parts = floats(parts);
  launch(gpu::bias_gelu_backward, x, args);
  return {dx, parts.sum(0)};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) {
  library.impl("bias_gelu", TORCH_FN(forward));
  library.impl("bias_gelu_backward", TORCH_FN(backward));
}

}  // namespace diptych::ops::cuda
