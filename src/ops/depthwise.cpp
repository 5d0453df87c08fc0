#include "ops/depthwise.h"

#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include "base/multiples.h"
#include "ops/convolution.h"
#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

const Operator<plain::depthwise> depthwise_op("depthwise");
const Operator<plain::depthwise_backward> depthwise_backward_op("depthwise_backward");

void check_depthwise(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  TORCH_CHECK(x.dim() == 4 && weight.dim() == 4 && weight.size(0) % x.size(3) == 0 && weight.size(1) == 1 &&
                  weight.size(2) == weight.size(3) && weight.size(2) % 2 == 1 && stride > 0,
              "depthwise expects [images, height, width, channels] and [a multiple of channels, 1, side, side] with an "
              "odd side, and got ",
              x.sizes(), " and ", weight.sizes(), " with a stride of ", stride);
}

}  // namespace

at::Tensor depthwise(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, int64_t stride) {
  check_depthwise(x, weight, stride);
  TORCH_CHECK(!bias.defined() || bias.sizes().equals({weight.size(0)}), "depthwise expects a bias for each of ",
              weight.size(0), " outputs, and got ", bias.sizes());
  return depthwise_op(x.contiguous(), weight, if_defined(bias), stride);
}

DepthwiseGradients depthwise_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                                      int64_t stride, bool wants_dx) {
  check_depthwise(x, weight, stride);
  const std::array y_shape{x.size(0), ceil_div(x.size(1), stride), ceil_div(x.size(2), stride), weight.size(0)};
  TORCH_CHECK(dy.sizes().equals(y_shape), "depthwise expects a gradient of ", at::IntArrayRef(y_shape), ", and got ",
              dy.sizes());
  return depthwise_backward_op(dy.contiguous(), x.contiguous(), weight, stride, wants_dx);
}

at::Tensor plain::depthwise(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                            int64_t stride) {
  const int64_t padding = weight.size(2) / 2;
  return channels_last(at::convolution(channels_first(x), weight, bias, {stride, stride}, {padding, padding},
                                       /*dilation=*/{1, 1}, /*transposed=*/false, /*output_padding=*/{0, 0},
                                       /*groups=*/x.size(3)));
}

DepthwiseGradients plain::depthwise_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                                             int64_t stride, bool wants_dx) {
  const int64_t padding = weight.size(2) / 2;
  const auto [dx, dweight, unused] = at::convolution_backward(
      channels_first(dy), channels_first(x), weight, /*bias_sizes=*/{}, {stride, stride}, {padding, padding},
      /*dilation=*/{1, 1}, /*transposed=*/false, /*output_padding=*/{0, 0}, /*groups=*/x.size(3),
      {wants_dx, true, false});
  return {wants_dx ? channels_last(dx) : at::Tensor(), dweight, dy.sum({0, 1, 2})};
}

}  // namespace diptych::ops
