#include "ops/bias_gelu.h"

#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu_backward.h>

#include <numbers>

#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

const Operator<plain::bias_gelu> bias_gelu_op("bias_gelu");
const Operator<plain::bias_gelu_backward> bias_gelu_backward_op("bias_gelu_backward");

void check_bias(const at::Tensor& x, const at::Tensor& bias) {
  TORCH_CHECK(x.dim() == 2 && bias.sizes() == x.sizes().slice(1),
              "bias_gelu expects [rows, width] and [width], and got ", x.sizes(), " and ", bias.sizes());
}

// Ascend's aten::gelu is the tanh approximation, whatever it is asked for, so there GELU is written out.
at::Tensor normal_cdf(const at::Tensor& z) { return z.div(std::numbers::sqrt2).erf_().add_(1).mul_(0.5); }

at::Tensor exact_gelu(const at::Tensor& z) { return z.is_privateuseone() ? normal_cdf(z).mul_(z) : at::gelu(z); }

at::Tensor exact_gelu_backward(const at::Tensor& dy, const at::Tensor& z) {
  if (!z.is_privateuseone()) return at::gelu_backward(dy, z);
  const at::Tensor density = z.square().mul_(-0.5).exp_().mul_(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return normal_cdf(z).addcmul_(z, density).mul_(dy);
}

at::Tensor gelu(const at::Tensor& z, Gelu form) {
  if (form == Gelu::kRelu) return z.relu();
  if (form == Gelu::kQuick) return z.mul(z.mul(kQuickSteepness).sigmoid());
  return form == Gelu::kTanh ? at::gelu(z, "tanh") : exact_gelu(z);
}

at::Tensor gelu_backward(const at::Tensor& dy, const at::Tensor& z, Gelu form) {
  if (form == Gelu::kRelu) return dy.mul(z.gt(0));
  // QuickGELU(z) = SiLU(1.702 z) / 1.702, so its derivative is SiLU's at 1.702 z.
  if (form == Gelu::kQuick) return at::silu_backward(dy, z.mul(kQuickSteepness));
  return form == Gelu::kTanh ? at::gelu_backward(dy, z, "tanh") : exact_gelu_backward(dy, z);
}

}  // namespace

at::Tensor bias_gelu(const at::Tensor& x, const at::Tensor& bias, Gelu form) {
  check_bias(x, bias);
  return bias_gelu_op(x, bias, static_cast<int64_t>(form));
}

std::tuple<at::Tensor, at::Tensor> bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& bias,
                                                      Gelu form) {
  check_bias(x, bias);
  TORCH_CHECK(dy.sizes() == x.sizes(), "bias_gelu_backward expects a gradient of ", x.sizes(), ", and got ",
              dy.sizes());
  return bias_gelu_backward_op(dy, x, bias, static_cast<int64_t>(form));
}

at::Tensor plain::bias_gelu(const at::Tensor& x, const at::Tensor& bias, int64_t form) {
  const at::Tensor z = widened(x).add(bias);
  return gelu(z, static_cast<Gelu>(form)).to(x.scalar_type());
}

std::tuple<at::Tensor, at::Tensor> plain::bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x,
                                                             const at::Tensor& bias, int64_t form) {
  const at::Tensor z = widened(x).add(bias);
  const at::Tensor dz = gelu_backward(widened(dy), z, static_cast<Gelu>(form));
  return {dz.to(x.scalar_type()), dz.sum(0)};
}

}  // namespace diptych::ops
