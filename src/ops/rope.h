#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// Rotary position embedding of x [rows, heads * head_width]: turns each pair of neighbouring values by an angle.
// `angles` is [places, head_width] in fp32, with the cosine and then the sine for each pair. Row i takes place
// i % places, in every head. With `inverse` it turns the other way, which is also its backward pass.
at::Tensor rope(const at::Tensor& x, const at::Tensor& angles, bool inverse = false);

namespace plain {

at::Tensor rope(const at::Tensor& x, const at::Tensor& angles, bool inverse);

}  // namespace plain
}  // namespace diptych::ops
