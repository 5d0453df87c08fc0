#include "ops/bias_gelu.h"
#include "ops/cuda/common.h"
#include "ops/dropout.h"
#include "ops/rope.h"
#include "ops/swiglu.h"

namespace diptych::ops::cuda {
namespace {

gpu::BiasGelu gelu_arguments(const at::Tensor& x, const at::Tensor& bias, int64_t form, const at::Tensor& out) {
  return {.rows = x.size(0),
          .width = x.size(1),
          .form = static_cast<Gelu>(form),
          .type = kernel_type(x.scalar_type()),
          .x = values(x),
          .bias = floats(bias),
          .out = values(out)};
}

at::Tensor fused_bias_gelu(const at::Tensor& x, const at::Tensor& bias, int64_t form) {
  if (!is_packed(x) || !is_packed_float(bias)) return plain::bias_gelu(x, bias, form);
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::bias_gelu, x, gelu_arguments(x, bias, form, y));
  return y;
}

std::tuple<at::Tensor, at::Tensor> fused_bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x,
                                                            const at::Tensor& bias, int64_t form) {
  if (!is_packed(x) || !is_packed(dy) || dy.scalar_type() != x.scalar_type() || !is_packed_float(bias)) {
    return plain::bias_gelu_backward(dy, x, bias, form);
  }
  const at::Tensor dx = x.new_empty(x.sizes());
  const at::Tensor parts = bias.new_empty({gpu::parts_for(x.size(0)), x.size(1)});
  gpu::BiasGelu args = gelu_arguments(x, bias, form, dx);
  args.dy = values(dy);
  args.parts = floats(parts);
  launch(gpu::bias_gelu_backward, x, args);
  return {dx, parts.sum(0)};
}

at::Tensor fused_swiglu(const at::Tensor& gate, const at::Tensor& x) {
  if (!is_packed(gate) || !is_packed(x)) return plain::swiglu(gate, x);
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::swiglu, x, {x.numel(), kernel_type(x.scalar_type()), values(gate), values(x), values(y)});
  return y;
}

std::tuple<at::Tensor, at::Tensor> fused_swiglu_backward(const at::Tensor& dy, const at::Tensor& gate,
                                                         const at::Tensor& x) {
  if (!is_packed(dy) || !is_packed(gate) || !is_packed(x)) return plain::swiglu_backward(dy, gate, x);
  const at::Tensor dgate = x.new_empty(x.sizes()), dx = x.new_empty(x.sizes());
  launch(gpu::swiglu_backward, x,
         {x.numel(), kernel_type(x.scalar_type()), values(gate), values(x), values(dx), values(dy), values(dgate)});
  return {dgate, dx};
}

at::Tensor fused_rope(const at::Tensor& x, const at::Tensor& angles, bool inverse) {
  if (!is_packed(x) || !is_packed_float(angles)) return plain::rope(x, angles, inverse);
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::rope, x,
         {.count = x.numel(),
          .width = x.size(1),
          .places = angles.size(0),
          .head_width = angles.size(1),
          .inverse = inverse,
          .type = kernel_type(x.scalar_type()),
          .angles = floats(angles),
          .x = values(x),
          .y = values(y)});
  return y;
}

at::Tensor fused_dropout(const at::Tensor& x, const at::Tensor& keys, int64_t salt, int64_t threshold, double scale) {
  if (!x.is_contiguous() || !is_packed(x.view(-1)) || x.size(1) < gpu::kPack) {
    return plain::dropout(x, keys, salt, threshold, scale);
  }
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::dropout, x,
         {.count = x.numel(),
          .width = x.size(1),
          .salt = static_cast<uint32_t>(salt),
          .threshold = static_cast<uint32_t>(threshold),
          .scale = static_cast<float>(scale),
          .type = kernel_type(x.scalar_type()),
          .keys = keys.const_data_ptr<int64_t>(),
          .x = values(x),
          .y = values(y)});
  return y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) {
  library.impl("bias_gelu", TORCH_FN(fused_bias_gelu));
  library.impl("bias_gelu_backward", TORCH_FN(fused_bias_gelu_backward));
  library.impl("swiglu", TORCH_FN(fused_swiglu));
  library.impl("swiglu_backward", TORCH_FN(fused_swiglu_backward));
  library.impl("rope", TORCH_FN(fused_rope));
  library.impl("dropout", TORCH_FN(fused_dropout));
}

}  // namespace diptych::ops::cuda
