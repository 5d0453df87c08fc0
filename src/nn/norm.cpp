#include "nn/norm.h"

#include "ops/autograd.h"

namespace diptych {

LayerNorm::LayerNorm(const Scope& scope, int64_t width, double eps)
    : Layer(scope),
      gamma_(declare("weight", {width}, Init::constant(1))),
      beta_(declare("bias", {width}, Init::constant(0))),
      eps_(eps),
      factor_type_(runtime().precision == Precision::kInt8 ? ops::kLevels : runtime().compute_type()) {}

ops::Normalized LayerNorm::compute(const at::Tensor& x, const at::Tensor& branch, at::ScalarType type) const {
  return ops::add_layer_norm(x, branch, gamma_.value(), beta_.value(), eps_, type);
}

at::Tensor LayerNorm::forward(const at::Tensor& x) const {
  Stream rows{.residual = x.to(at::kFloat).contiguous().flatten(0, -2)};
  return normalize(rows, at::kFloat).value.view(x.sizes());
}

Activation LayerNorm::after_adding(Stream& stream) const {
  return with_hooks([&] { return normalize(stream, factor_type_); });
}

// The sum is an output even where nothing is added, so that the backward pass fuses the gradient that goes round.
Activation LayerNorm::normalize(Stream& stream, at::ScalarType type) const {
  const std::array inputs{stream.residual, stream.branch, gamma_.leaf(), beta_.leaf()};
  const ops::Normalized norm = compute(stream.residual, stream.branch, type);
  stream = {.residual = norm.sum};
  if (!ops::needs_backward(inputs)) return norm.y;
  const ops::Normalized kept{.sum = norm.sum.detach(), .mean = norm.mean, .rstd = norm.rstd};
  const ops::Tensors outputs = ops::with_joint_backward({norm.y, norm.sum}, inputs, [this, kept](ops::Tensors& grads) {
    const at::Tensor dsum = grads[1].defined() ? grads[1].contiguous() : grads[1];
    const auto [dx, dgamma, dbeta] = ops::add_layer_norm_backward(grads[0].contiguous(), dsum, kept, gamma_.value());
    return ops::Tensors{dx, dx, dgamma, dbeta};
  });
  stream.residual = outputs[1];
  return {outputs[0], [this, sum = kept.sum, type] { return compute(sum, {}, type).y; }};
}

Activation LayerNorm::for_linear(const Activation& x) const {
  return with_hooks([&]() -> Activation {
    const auto norm_of = [this](const at::Tensor& rows) { return compute(rows.to(at::kFloat), {}, factor_type_); };
    const std::array inputs{x.value, gamma_.leaf(), beta_.leaf()};
    at::Tensor y = norm_of(x.value.detach()).y;
    if (!ops::needs_backward(inputs)) return y;
    const auto again = [norm_of, input = x.saved()] { return norm_of(input()); };
    y = ops::with_backward(y, inputs, [this, again](const at::Tensor& dy) {
      const auto [dx, dgamma, dbeta] = ops::add_layer_norm_backward(dy.contiguous(), {}, again(), gamma_.value());
      return ops::Tensors{dx, dgamma, dbeta};
    });
    return {y, [again] { return again().y; }};
  });
}

at::Tensor add_scaled(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& factors) {
  const auto backward = [y = branch.detach(), scale = factors.detach()](const at::Tensor& dsum) {
    return ops::Tensors{dsum, dsum.mul(scale), dsum.mul(y).flatten(0, -2).sum(0)};
  };
  return ops::with_backward(x.detach().addcmul(branch.detach(), factors.detach()), {x, branch, factors}, backward);
}

}  // namespace diptych
