#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace diptych::ops {

// A weight matrix that will not change again, in the form that its device multiplies by fastest. That form is the
// device's own affair; the plain one is the matrix itself.
struct FrozenMatrix {
  int64_t outputs, inputs;
  std::vector<at::Tensor> parts;
};

// `weight` is [outputs, inputs]. With `in_integers`, it and the rows that it multiplies are rounded to integers,
// which only a CPU does.
FrozenMatrix freeze(const at::Tensor& weight, bool in_integers);

// x * weight' + bias. `bias` may be undefined.
at::Tensor frozen_linear(const at::Tensor& x, const FrozenMatrix& weight, const at::Tensor& bias);

namespace plain {

std::vector<at::Tensor> freeze(const at::Tensor& weight, bool in_integers);
at::Tensor frozen_linear(const at::Tensor& x, at::TensorList parts, int64_t outputs,
                         const std::optional<at::Tensor>& bias);

}  // namespace plain
}  // namespace diptych::ops
