#pragma once

#include <span>

#include "kernels/gelu_form.h"
#include "ops/add_layer_norm.h"
#include "params/store.h"

// A layer has a `forward` and a `backward` for hand-written passes, a call operator that is joined to autograd, or
// both. A `backward` adds to its parameters' gradients and returns the gradient of its input. Layers are handles:
// the store owns the tensors. What is locked always comes before what is not, so no backward pass goes through it.
namespace diptych {

// y = x W' + b on rows, with the product in the compute type.
class Linear {
 public:
  // `weight` is [outputs, ...]; `bias` may be null.
  Linear(Parameter* weight, Parameter* bias, Rounding rounding = Rounding::kAllowed)
      : weight_(weight), bias_(bias), count_(weight->shape()[0]) {
    weight->use_as_matrix(rounding);
  }

  // Under the names `<prefix>weight` and `<prefix>bias`.
  static Linear declare(const Scope& scope, const std::string& prefix, int64_t inputs, int64_t outputs, Init weight,
                        Init bias) {
    return {scope.declare(prefix + "weight", {outputs, inputs}, weight),
            scope.declare(prefix + "bias", {outputs}, bias)};
  }

  bool is_locked() const { return weight_->is_locked(); }
  int64_t inputs() const { return weight_->size() / weight_->shape()[0]; }

  // The layer that gives only these outputs.
  Linear outputs(int64_t first, int64_t count) const;

  at::Tensor forward(const at::Tensor& x) const;
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x) const;

  // GELU of this layer's output.
  ops::Activated forward_gelu(const at::Tensor& x, Gelu form) const {
    return weight_->multiply_gelu(x, bias_->value(), form);
  }

  // Back through next(dropout(forward_gelu(x))) as far as the product of this layer, whose gradient it returns.
  at::Tensor backward_from(const Linear& next, const at::Tensor& dy, const at::Tensor& hidden, Gelu form,
                           const ops::Mask& mask) const;

  // The rest of a backward pass, where `dproduct` is in the compute type and the bias has its gradient.
  at::Tensor product_backward(const at::Tensor& dproduct, const at::Tensor& x) const;

  // See Parameter::finish_grad. Vectors lie at the start of the flat buffer, which goes last anyway.
  void finish_grad() const { weight_->finish_grad(); }

  // Gives a gradient to `x` only if that needs one.
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  // Adds to the gradient of the bias, and returns `dy` in the compute type.
  at::Tensor bias_backward(const at::Tensor& dy) const;
  void add_weight_grad(const at::Tensor& dproduct, const at::Tensor& x) const {
    weight_->add_grad_product(dproduct.t(), x, first_);
  }
  at::Tensor matrix() const { return weight_->matrix().narrow(0, first_, count_); }

  Parameter* weight_;
  Parameter* bias_;
  int64_t first_ = 0;
  int64_t count_;
};

// A linear layer on a few rows, as a classifier's head is. It is in fp32, and autograd makes its backward pass.
class Dense {
 public:
  Dense(const Scope& scope, int64_t inputs, int64_t outputs, Init weight, Init bias = Init::constant(0))
      : weight_(scope.declare("weight", {outputs, inputs}, weight)), bias_(scope.declare("bias", {outputs}, bias)) {}

  at::Tensor operator()(const at::Tensor& x) const { return bias().addmm(x, weight().t()); }

  // In the place of that, for other uses.
  at::Tensor weight() const { return weight_->tracked(); }
  at::Tensor bias() const { return bias_->tracked(); }

 private:
  Parameter* weight_;
  Parameter* bias_;
};

// Joined to autograd.
at::Tensor activated(const at::Tensor& x, Gelu form);

// The rows `rows` of `table`. Autograd would build a gradient as large as the table; this adds to those rows in place.
at::Tensor look_up(Parameter& table, std::span<const int32_t> rows);

class LayerNorm {
 public:
  LayerNorm(const Scope& scope, int64_t width, double eps);

  // Adds `branch`, if defined, to the residual stream `x`, and normalises the sum for a matrix product.
  ops::Normalized forward(const at::Tensor& x, const at::Tensor& branch) const;
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& dsum, const ops::Normalized& forward) const;

  // Computes `earlier.y` again.
  at::Tensor output(const ops::Normalized& earlier) const { return forward(earlier.sum, {}).y; }

  // In fp32.
  at::Tensor operator()(const at::Tensor& x) const;

 private:
  Parameter* gamma_;
  Parameter* beta_;
  double eps_;
  at::ScalarType output_type_;
};

// Multiplies each channel by a learned factor. Without an initial value it has no parameter and does nothing.
class LayerScale {
 public:
  LayerScale(const Scope& scope, int64_t width, std::optional<double> initial)
      : gamma_(initial ? scope.declare("gamma", {width}, Init::constant(*initial)) : nullptr) {}

  // Keeps `x` in `saved` only if the backward pass needs it.
  at::Tensor forward(const at::Tensor& x, at::Tensor& saved) const;
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& saved) const;

 private:
  Parameter* gamma_;
};

}  // namespace diptych
