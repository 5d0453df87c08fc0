#pragma once

#include <cstdint>

// Depthwise convolutions in fp32, on one image [height, width, channels] and a group of its output channels.
namespace diptych::kernels {

constexpr int64_t kDepthwiseGroup = 16;  // A cache line of each pixel.
constexpr int64_t kLargestDepthwiseSide = 7;

// Output channel c comes from input channel c / multiplier. The side is odd, and side / 2 zeros pad each edge.
struct DepthwiseShape {
  int64_t height, width;  // Of the input.
  int64_t outputs, side;
  int64_t stride, multiplier;  // Each is 1 or 2.
};

// `taps` is [side * side, outputs], and `bias` may be null. `first` is the group's first channel.
void depthwise(const DepthwiseShape& shape, int64_t first, const float* x, const float* taps, const float* bias,
               float* y);

// `sums` gets this image's gradient of the taps, and then one more row for that of the bias. Unless it is null, `dx`
// gets [height, width, outputs], so with a multiplier its neighbouring channels are still to be added up.
struct DepthwiseGradients {
  float *sums, *dx;
};
void depthwise_backward(const DepthwiseShape& shape, int64_t first, const float* dy, const float* x, const float* taps,
                        const DepthwiseGradients& grads);

}  // namespace diptych::kernels
