#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// Which values are dropped is a function of their sample's key, the salt and their place in the sample. So no mask is
// stored, and it is the same on every device and in any batch.
struct Mask {
  at::Tensor keys;  // int64 [samples], each below 2^32.
  uint32_t salt = 0;
  double rate = 0;
  bool is_by_row = false;  // Each packed row is a sample, since sequences differ in length.
};

// `x` is the samples end to end. Zeroes that share of the values, and scales the rest up. It is its own backward pass.
at::Tensor dropout(const at::Tensor& x, const Mask& mask);

namespace plain {

// `x` is [samples, values].
at::Tensor dropout(const at::Tensor& x, const at::Tensor& keys, int64_t salt, int64_t threshold, double scale);

}  // namespace plain
}  // namespace diptych::ops
