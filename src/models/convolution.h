#pragma once

#include "params/store.h"

namespace diptych {

// A square convolution without a bias, on images [images, height, width, channels] in the compute type. It pads so
// that only the stride changes their size. See layers.h for what layers have in common.
class Convolution {
 public:
  struct Shape {
    int64_t inputs, outputs, side, stride = 1;
  };

  Convolution(const Scope& scope, const Shape& shape, Init init);

  at::Tensor forward(const at::Tensor& x) const;

  // If `dx` is defined, the input's gradient is added to it in place. It also finishes the weight's gradient.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& dx = {}) const;

  // For an input that is data, and so needs no gradient.
  void backward_to_weight(const at::Tensor& dy, const at::Tensor& x) const;

 private:
  at::Tensor weight() const { return weight_->matrix().view(weight_->shape()); }
  at::Tensor strided(const at::Tensor& x) const;
  at::Tensor pointwise_backward(const at::Tensor& dy, const at::Tensor& x, at::Tensor dx) const;

  Shape shape_;
  Parameter* weight_;
};

}  // namespace diptych
