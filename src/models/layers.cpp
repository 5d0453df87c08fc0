#include "models/layers.h"

#include "device/transfer.h"
#include "ops/autograd.h"
#include "ops/bias_gelu.h"
#include "ops/matmul.h"
#include "ops/reductions.h"

namespace diptych {

Linear Linear::outputs(int64_t first, int64_t count) const {
  Linear part = *this;
  part.first_ += first;
  part.count_ = count;
  return part;
}

at::Tensor Linear::forward(const at::Tensor& x) const {
  if (bias_ == nullptr) return weight_->multiply(x, first_, count_, {});
  const at::Tensor& bias = bias_->value();
  return weight_->multiply(x, first_, count_, count_ == bias.size(0) ? bias : bias.narrow(0, first_, count_));
}

at::Tensor Linear::backward(const at::Tensor& dy, const at::Tensor& x) const {
  return product_backward(bias_backward(dy), x);
}

at::Tensor Linear::backward_from(const Linear& next, const at::Tensor& dy, const at::Tensor& hidden, Gelu form,
                                 const ops::Mask& mask) const {
  const at::Tensor dproduct = next.bias_backward(dy);
  const auto [dhidden, dbias, y] =
      ops::matmul_gelu_backward(dproduct, next.matrix(), hidden, bias_->value(), form, mask);
  next.add_weight_grad(dproduct, y);
  bias_->add_grad(dbias);
  return dhidden;
}

at::Tensor Linear::product_backward(const at::Tensor& dproduct, const at::Tensor& x) const {
  add_weight_grad(dproduct, x);
  return ops::matmul(dproduct, matrix());
}

at::Tensor Linear::operator()(const at::Tensor& x) const {
  const at::Tensor input = x.detach().to(weight_->matrix().scalar_type());
  if (weight_->is_locked()) return forward(input);
  return ops::with_backward(forward(input), x, [*this, input, wants_dx = x.requires_grad()](const at::Tensor& dy) {
    at::Tensor dx;
    if (wants_dx) {
      dx = backward(dy.contiguous(), input);
    } else {
      add_weight_grad(bias_backward(dy), input);
    }
    if (count_ == weight_->shape()[0]) finish_grad();
    return dx;
  });
}

at::Tensor Linear::bias_backward(const at::Tensor& dy) const {
  const at::ScalarType type = weight_->matrix().scalar_type();
  if (bias_ == nullptr) return dy.to(type);
  const auto [dproduct, dbias] = ops::cast_and_sum(dy, type);
  bias_->grad().narrow(0, first_, count_).add_(dbias);
  return dproduct;
}

at::Tensor activated(const at::Tensor& x, Gelu form) {
  const at::Tensor input = x.detach(), no_bias = x.new_zeros(x.size(1));
  if (!x.requires_grad()) return ops::bias_gelu(input, no_bias, form);
  return ops::with_backward(ops::bias_gelu(input, no_bias, form), x, [=](const at::Tensor& dy) {
    return std::get<0>(ops::bias_gelu_backward(dy.contiguous(), input, no_bias, form));
  });
}

at::Tensor look_up(Parameter& table, std::span<const int32_t> rows) {
  const at::Tensor index = to_device(rows, table.value().device());
  const std::array<int64_t, 2> shape{-1, table.shape().back()};
  at::Tensor found = table.value().view(shape).index_select(0, index);
  if (table.is_locked()) return found;
  return ops::with_backward(found, {}, [&table, index, shape](const at::Tensor& grad) {
    ops::add_rows(table.grad().view(shape), index, grad);
    table.finish_grad();
    return at::Tensor();
  });
}

LayerNorm::LayerNorm(const Scope& scope, int64_t width, double eps)
    : gamma_(scope.declare("weight", {width}, Init::constant(1))),
      beta_(scope.declare("bias", {width}, Init::constant(0))),
      eps_(eps),
      output_type_(scope.runtime().precision == Precision::kInt8 ? ops::kLevels : scope.runtime().compute_type()) {}

ops::Normalized LayerNorm::forward(const at::Tensor& x, const at::Tensor& branch) const {
  return ops::add_layer_norm(x, branch, gamma_->value(), beta_->value(), eps_, output_type_);
}

at::Tensor LayerNorm::backward(const at::Tensor& dy, const at::Tensor& dsum, const ops::Normalized& forward) const {
  const ops::NormGradients grads = ops::add_layer_norm_backward(dy, dsum, forward, gamma_->value());
  gamma_->add_grad(grads.dgamma);
  beta_->add_grad(grads.dbeta);
  return grads.dx;
}

at::Tensor LayerNorm::operator()(const at::Tensor& x) const {
  const ops::Normalized norm = ops::add_layer_norm(x.detach(), {}, gamma_->value(), beta_->value(), eps_, at::kFloat);
  if (gamma_->is_locked()) return norm.y;
  return ops::with_backward(norm.y, x,
                            [*this, norm](const at::Tensor& dy) { return backward(dy.contiguous(), {}, norm); });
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
