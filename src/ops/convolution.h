#pragma once

#include <ATen/core/Tensor.h>

// Images are contiguous [images, height, width, channels], and a weight is [outputs, inputs, side, side] as in PyTorch.
// The side is odd, and side / 2 zeros pad each edge.
namespace diptych::ops {

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride);

// Adds to `dweight`, whose type may be wider than that of the others. Returns dx if it is wanted.
at::Tensor convolution_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight, int64_t stride,
                                const at::Tensor& dweight, bool wants_dx);

// Between that order of dimensions and ATen's. The first is a view, and so is the second for what ATen makes of one.
inline at::Tensor channels_first(const at::Tensor& x) { return x.permute({0, 3, 1, 2}); }
inline at::Tensor channels_last(const at::Tensor& x) { return x.permute({0, 2, 3, 1}).contiguous(); }

namespace plain {

at::Tensor convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride);
at::Tensor convolution_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight, int64_t stride,
                                const at::Tensor& dweight, bool wants_dx);

}  // namespace plain
}  // namespace diptych::ops
