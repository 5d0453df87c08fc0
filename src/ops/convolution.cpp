#include "ops/convolution.h"

#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include "base/multiples.h"
#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

const Operator<plain::convolution> convolution_op("convolution");
const Operator<plain::convolution_backward> convolution_backward_op("convolution_backward");

void check_filters(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  TORCH_CHECK(x.dim() == 4 && weight.dim() == 4 && x.size(3) == weight.size(1) && weight.size(2) == weight.size(3) &&
                  weight.size(2) % 2 == 1 && stride > 0,
              "convolution expects [images, height, width, inputs] and [outputs, inputs, side, side] with an odd side, "
              "and got ",
              x.sizes(), " and ", weight.sizes(), " with a stride of ", stride);
}

}  // namespace

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  check_filters(x, weight, stride);
  return convolution_op(x, weight, stride);
}

at::Tensor convolution_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight, int64_t stride,
                                const at::Tensor& dweight, bool wants_dx) {
  check_filters(x, weight, stride);
  const std::array y_shape{x.size(0), ceil_div(x.size(1), stride), ceil_div(x.size(2), stride), weight.size(0)};
  TORCH_CHECK(dy.sizes().equals(y_shape) && dweight.sizes() == weight.sizes(), "convolution expects gradients of ",
              at::IntArrayRef(y_shape), " and ", weight.sizes(), ", and got ", dy.sizes(), " and ", dweight.sizes());
  return convolution_backward_op(dy, x, weight, stride, dweight, wants_dx);
}

at::Tensor plain::convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  const int64_t padding = weight.size(2) / 2;
  return channels_last(at::convolution(channels_first(x), weight, /*bias=*/{}, {stride, stride}, {padding, padding},
                                       /*dilation=*/{1, 1}, /*transposed=*/false, /*output_padding=*/{0, 0},
                                       /*groups=*/1));
}

at::Tensor plain::convolution_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                                       int64_t stride, const at::Tensor& dweight, bool wants_dx) {
  const int64_t padding = weight.size(2) / 2;
  auto [dx, more, dbias] = at::convolution_backward(
      channels_first(dy), channels_first(x), weight, /*bias_sizes=*/{}, {stride, stride}, {padding, padding},
      /*dilation=*/{1, 1}, /*transposed=*/false, /*output_padding=*/{0, 0}, /*groups=*/1, {wants_dx, true, false});
  dweight.add_(more);
  return wants_dx ? channels_last(dx) : at::Tensor();
}

}  // namespace diptych::ops
