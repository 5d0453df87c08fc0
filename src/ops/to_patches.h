#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// From bytes [images, height, width, 3] to normalised rows [images * patches, 3 * patch * patch], laid out as a
// convolution's weight is. Pixels past the last whole patch are left out. It has no backward: pixels are data.
// Pixels that were mixed or erased are floats on the scale of bytes. Those of a trace are normalised already.
at::Tensor to_patches(const at::Tensor& pixels, int64_t patch, at::ArrayRef<double> mean, at::ArrayRef<double> std,
                      at::ScalarType type);

namespace plain {

at::Tensor to_patches(const at::Tensor& pixels, int64_t patch, at::ArrayRef<double> mean, at::ArrayRef<double> std,
                      at::ScalarType type);

}  // namespace plain
}  // namespace diptych::ops
