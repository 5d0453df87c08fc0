#pragma once

#include <ATen/core/Tensor.h>

// A convolution in which each output channel sees one input channel, in fp32. Images and padding are as in
// convolution.h. The weight is [outputs, 1, side, side], where `outputs` is a multiple of the channels.
namespace diptych::ops {

// `bias` may be undefined.
at::Tensor depthwise(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, int64_t stride);

// dx, if it is wanted; dweight; and dbias.
using DepthwiseGradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
DepthwiseGradients depthwise_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                                      int64_t stride, bool wants_dx);

namespace plain {

at::Tensor depthwise(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                     int64_t stride);
DepthwiseGradients depthwise_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                                      int64_t stride, bool wants_dx);

}  // namespace plain
}  // namespace diptych::ops
