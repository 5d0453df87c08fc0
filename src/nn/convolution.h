#pragma once

#include "nn/linear.h"

namespace diptych {

// A square convolution without a bias, on images [images, height, width, channels] in the compute type. It pads so
// that only the stride changes their size.
class Convolution : public Layer<at::Tensor(const at::Tensor&)> {
 public:
  struct Shape {
    int64_t inputs, outputs, side, stride = 1;
  };

  Convolution(const Scope& scope, const Shape& shape, Init init);

  Parameter& parameter() const { return weight_; }

  // The result, and `x` again for its other uses. The backward pass then adds to their gradient as it computes its own,
  // which saves a pass.
  struct Forked {
    at::Tensor y, x;
  };
  Forked fork(const at::Tensor& x) const {
    return with_hooks([&] { return convolve(x); });
  }

 private:
  at::Tensor forward(const at::Tensor& x) const override { return convolve(x).y; }
  Forked convolve(const at::Tensor& x) const;
  at::Tensor weight() const { return weight_.matrix().values().to(weight_.matrix().type()).view(weight_.shape()); }
  at::Tensor strided(const at::Tensor& x) const;
  at::Tensor pointwise(const at::Tensor& x) const;

  // These add to `dx` if it is defined.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, bool wants_dx, const at::Tensor& dx) const;
  at::Tensor pointwise_backward(const at::Tensor& dy, const at::Tensor& x, bool wants_dx, at::Tensor dx) const;

  Shape shape_;
  Parameter& weight_;
  Adapter adapter_{*this, weight_, shape_.stride};
};

// A convolution in which each output sees one channel, on images [images, height, width, channels] in fp32. Its
// arithmetic is a few percent of a model's, and would gain nothing from matrix units.
class Depthwise : public Layer<at::Tensor(const at::Tensor&)> {
 public:
  Depthwise(const Scope& scope, const Convolution::Shape& shape, Init weight, std::optional<Init> bias);

  Parameter& weight() const { return weight_; }

 private:
  at::Tensor forward(const at::Tensor& x) const override;

  int64_t stride_;
  Parameter& weight_;
  Parameter* bias_;
};

// A convolution whose stride is its side, so a product on patches. Pixels past the last whole patch are left out. It
// takes images in any type, and gives fp32.
class PatchConvolution : public Layer<at::Tensor(const at::Tensor&)> {
 public:
  PatchConvolution(const Scope& scope, const Convolution::Shape& shape, Init weight, std::optional<Init> bias)
      : Layer(scope),
        side_(shape.side),
        product_(child(""), {shape.outputs, shape.inputs, side_, side_}, weight, bias) {}

 private:
  at::Tensor forward(const at::Tensor& x) const override;

  int64_t side_;
  Linear product_;
};

}  // namespace diptych
