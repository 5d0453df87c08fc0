#include "nn/convolution.h"

#include "ops/autograd.h"
#include "ops/convolution.h"
#include "ops/depthwise.h"
#include "ops/matmul.h"

namespace diptych {
namespace {

// With a side of 1, a convolution is a matrix product on these.
at::Tensor pixel_rows(const at::Tensor& x) { return x.contiguous().flatten(0, 2); }

}  // namespace

Convolution::Convolution(const Scope& scope, const Shape& shape, Init init)
    : Layer(scope),
      shape_(shape),
      weight_(declare("weight", {shape.outputs, shape.inputs, shape.side, shape.side}, init)) {
  weight_.use_as_matrix(runtime(), Arithmetic::kNoIntegers);
  adapter_.roles = {LoraTarget::kConvolution};
}

Convolution::Forked Convolution::convolve(const at::Tensor& x) const {
  const at::Tensor input = x.detach();
  const bool wants_dx = ops::needs_backward(x);
  const at::Tensor y = shape_.side > 1 ? ops::convolution(input, weight(), shape_.stride) : pointwise(input);
  const Adapter::Pass adapted = adapter_.add_to(y, input);
  ops::Tensors inputs = adapter_.leaves(adapted);
  inputs.insert(inputs.begin(), {x, weight_.leaf()});
  const ops::Tensors outputs =
      ops::with_joint_backward({y, input}, inputs, [this, input, wants_dx, adapted](ops::Tensors& grads) {
        const at::Tensor dy = grads[0].contiguous();
        const at::Tensor of_other_uses = grads[1].defined() ? ops::writable(std::move(grads[1])) : at::Tensor();
        const at::Tensor dx = backward(dy, input, wants_dx, of_other_uses);
        if (!adapted.parts.empty()) adapter_.backward(adapted, dy, input, dx);
        return ops::Tensors{dx};
      });
  return {outputs[0], wants_dx ? outputs[1] : x};
}

at::Tensor Convolution::pointwise(const at::Tensor& x) const {
  const at::Tensor seen = strided(x), rows = pixel_rows(seen);
  const at::Tensor y = weight_.is_trained() ? ops::matmul(rows, weight_.matrix().values().t())
                                            : ops::packed_linear(rows, weight_.matrix().packed(0, shape_.outputs), {});
  return y.view({seen.size(0), seen.size(1), seen.size(2), shape_.outputs});
}

at::Tensor Convolution::backward(const at::Tensor& dy, const at::Tensor& x, bool wants_dx, const at::Tensor& dx) const {
  if (shape_.side == 1) return pointwise_backward(dy, x, wants_dx, dx);
  const at::Tensor dweight = weight_.is_trained() ? weight_.grad().sum() : x.new_zeros(weight_.shape(), at::kFloat);
  const at::Tensor own = ops::convolution_backward(dy, x, weight(), shape_.stride, dweight, wants_dx);
  return dx.defined() ? dx.add_(own) : own;
}

at::Tensor Convolution::strided(const at::Tensor& x) const {
  return x.slice(1, 0, x.size(1), shape_.stride).slice(2, 0, x.size(2), shape_.stride);
}

at::Tensor Convolution::pointwise_backward(const at::Tensor& dy, const at::Tensor& x, bool wants_dx,
                                           at::Tensor dx) const {
  if (weight_.is_trained()) weight_.grad().add_product(pixel_rows(dy).t(), pixel_rows(strided(x)));
  if (!wants_dx) return {};
  const at::Tensor& matrix = weight_.matrix().values();
  if (shape_.stride > 1) {
    if (!dx.defined()) dx = x.new_zeros(x.sizes());
    const at::Tensor seen = strided(dx);
    seen.add_(ops::matmul(pixel_rows(dy), matrix).view(seen.sizes()));
    return dx;
  }
  if (!dx.defined()) return ops::matmul(pixel_rows(dy), matrix).view(x.sizes());
  const at::Tensor rows = dx.view({-1, shape_.inputs});
  ops::matmul_into(rows, pixel_rows(dy), matrix, rows);
  return dx;
}

Depthwise::Depthwise(const Scope& scope, const Convolution::Shape& shape, Init weight, std::optional<Init> bias)
    : Layer(scope),
      stride_(shape.stride),
      weight_(declare("weight", {shape.outputs, 1, shape.side, shape.side}, weight)),
      bias_(bias ? &declare("bias", {shape.outputs}, *bias) : nullptr) {}

at::Tensor Depthwise::forward(const at::Tensor& x) const {
  const at::Tensor input = x.detach(), bias = bias_ != nullptr ? bias_->tracked() : at::Tensor();
  const auto backward = [this, input, wants_dx = ops::needs_backward(x)](const at::Tensor& dy) {
    const auto [dx, dweight, dbias] = ops::depthwise_backward(dy, input, weight_.value(), stride_, wants_dx);
    if (weight_.is_trained()) weight_.grad().add(dweight);
    return ops::Tensors{dx, dbias};
  };
  return ops::with_backward(ops::depthwise(input, weight_.value(), bias, stride_), {x, bias, weight_.leaf()}, backward);
}

at::Tensor PatchConvolution::forward(const at::Tensor& x) const {
  const int64_t images = x.size(0), rows = x.size(1) / side_, columns = x.size(2) / side_;
  const bool is_whole = rows * side_ == x.size(1) && columns * side_ == x.size(2);
  const at::Tensor patches = (is_whole ? x : x.narrow(1, 0, rows * side_).narrow(2, 0, columns * side_))
                                 .reshape({images, rows, side_, columns, side_, -1})
                                 .permute({0, 1, 3, 5, 2, 4})
                                 .reshape({images * rows * columns, -1});
  return product_(patches).to(at::kFloat).view({images, rows, columns, -1});
}

}  // namespace diptych
