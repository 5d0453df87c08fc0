#include "models/layers.h"

#include "ops/autograd.h"
#include "ops/matmul.h"

namespace diptych {

Linear Linear::outputs(int64_t first, int64_t count) const {
  Linear part = *this;
  part.first_ += first;
  part.count_ = count;
  return part;
}

at::Tensor Linear::forward(const at::Tensor& x) const {
  return weight_->multiply(x, first_, count_,
                           bias_ != nullptr ? bias_->value().narrow(0, first_, count_) : at::Tensor());
}

at::Tensor Linear::backward(const at::Tensor& dy, const at::Tensor& x) const {
  const at::Tensor narrow_dy = dy.to(x.scalar_type());
  add_grads(narrow_dy, x);
  return ops::matmul(narrow_dy, weight_->matrix().narrow(0, first_, count_));
}

at::Tensor Linear::operator()(const at::Tensor& x) const {
  return ops::with_backward(forward(x), {}, [*this, x](const at::Tensor& dy) {
    add_grads(dy, x);
    return at::Tensor();
  });
}

void Linear::add_grads(const at::Tensor& dy, const at::Tensor& x) const {
  weight_->add_grad_product(dy.t(), x, first_);
  if (bias_ != nullptr) bias_->grad().narrow(0, first_, count_).add_(dy.sum(0, /*keepdim=*/false, at::kFloat));
}

LayerNorm::LayerNorm(const Scope& scope, int64_t width, double eps)
    : gamma_(scope.declare("weight", {width}, Init::constant(1))),
      beta_(scope.declare("bias", {width}, Init::constant(0))),
      eps_(eps),
      compute_type_(scope.runtime().compute_type()) {}

ops::Normalized LayerNorm::forward(const at::Tensor& x, const at::Tensor& branch) const {
  return ops::add_layer_norm(x, branch, gamma_->value(), beta_->value(), eps_, compute_type_);
}

at::Tensor LayerNorm::backward(const at::Tensor& dy, const at::Tensor& dsum, const ops::Normalized& forward) const {
  const ops::NormGradients grads = ops::add_layer_norm_backward(dy, dsum, forward, gamma_->value());
  gamma_->add_grad(grads.dgamma);
  beta_->add_grad(grads.dbeta);
  return grads.dx;
}

at::Tensor LayerNorm::operator()(const at::Tensor& x) const {
  const ops::Normalized norm = ops::add_layer_norm(x.detach(), {}, gamma_->value(), beta_->value(), eps_, at::kFloat);
  return ops::with_backward(norm.y, x, [*this, norm](const at::Tensor& dy) { return backward(dy, {}, norm); });
}

at::Tensor LayerScale::forward(const at::Tensor& x, at::Tensor& saved) const {
  if (gamma_ == nullptr) return x;
  saved = x;
  return x.mul(gamma_->value());
}

at::Tensor LayerScale::backward(const at::Tensor& dy, const at::Tensor& saved) const {
  if (gamma_ == nullptr) return dy;
  gamma_->add_grad(dy.mul(saved).sum(0));
  return dy.mul(gamma_->value());
}

}  // namespace diptych
