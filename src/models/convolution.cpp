#include "models/convolution.h"

#include "base/error.h"
#include "ops/convolution.h"
#include "ops/matmul.h"

namespace diptych {
namespace {

// With a side of 1, a convolution is a matrix product on these.
at::Tensor pixel_rows(const at::Tensor& x) { return x.contiguous().flatten(0, 2); }

}  // namespace

Convolution::Convolution(const Scope& scope, const Shape& shape, Init init)
    : shape_(shape), weight_(scope.declare("weight", {shape.outputs, shape.inputs, shape.side, shape.side}, init)) {
  if (scope.runtime().precision == Precision::kInt8) {
    fail_usage("--precision int8 is for transformers, and this model has convolutions. Use --precision fp32.");
  }
  weight_->use_as_matrix(Rounding::kNever);
}

at::Tensor Convolution::forward(const at::Tensor& x) const {
  if (shape_.side > 1) return ops::convolution(x, weight(), shape_.stride);
  const at::Tensor seen = strided(x);
  return weight_->multiply(pixel_rows(seen), 0, shape_.outputs, {})
      .view({seen.size(0), seen.size(1), seen.size(2), shape_.outputs});
}

at::Tensor Convolution::backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& dx) const {
  if (shape_.side == 1) return pointwise_backward(dy, x, dx);
  const at::Tensor own = ops::convolution_backward(dy, x, weight(), shape_.stride, weight_->grad(), /*wants_dx=*/true);
  weight_->finish_grad();
  return dx.defined() ? dx.add_(own) : own;
}

void Convolution::backward_to_weight(const at::Tensor& dy, const at::Tensor& x) const {
  if (shape_.side == 1) {
    weight_->add_grad_product(pixel_rows(dy).t(), pixel_rows(strided(x)));
  } else {
    ops::convolution_backward(dy, x, weight(), shape_.stride, weight_->grad(), /*wants_dx=*/false);
  }
  weight_->finish_grad();
}

at::Tensor Convolution::strided(const at::Tensor& x) const {
  return x.slice(1, 0, x.size(1), shape_.stride).slice(2, 0, x.size(2), shape_.stride);
}

at::Tensor Convolution::pointwise_backward(const at::Tensor& dy, const at::Tensor& x, at::Tensor dx) const {
  backward_to_weight(dy, x);
  if (shape_.stride > 1) {
    if (!dx.defined()) dx = x.new_zeros(x.sizes());
    const at::Tensor seen = strided(dx);
    seen.add_(ops::matmul(pixel_rows(dy), weight_->matrix()).view(seen.sizes()));
    return dx;
  }
  if (!dx.defined()) return ops::matmul(pixel_rows(dy), weight_->matrix()).view(x.sizes());
  const at::Tensor rows = dx.view({-1, shape_.inputs});
  ops::matmul_into(rows, pixel_rows(dy), weight_->matrix(), rows);
  return dx;
}

}  // namespace diptych
