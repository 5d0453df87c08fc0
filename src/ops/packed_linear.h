#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "kernels/gelu_form.h"

namespace diptych::ops {

// A weight matrix that will not change again, in the form that its device multiplies by fastest. That form is the
// device's own affair; the plain one is the matrix itself.
struct PackedMatrix {
  int64_t outputs, inputs;
  at::ScalarType type;  // That of the weight, and of products with it.
  std::vector<at::Tensor> parts;
};

// `weight` is [outputs, inputs]. With `in_integers`, it and the rows that it multiplies are rounded to integers,
// which only a CPU does.
PackedMatrix pack_matrix(const at::Tensor& weight, bool in_integers);

// Not a type of values: it asks an operator for rows that are already rounded for a matrix in integers, which saves a
// pass. The operator may give ordinary rows all the same.
constexpr at::ScalarType kLevels = at::kChar;

// x * weight' + bias, and then GELU if a form is given. Without one, `bias` may be undefined.
at::Tensor packed_linear(const at::Tensor& x, const PackedMatrix& weight, const at::Tensor& bias,
                         std::optional<Gelu> gelu = {});

namespace plain {

std::vector<at::Tensor> pack_matrix(const at::Tensor& weight, bool in_integers);
at::Tensor packed_linear(const at::Tensor& x, at::TensorList parts, int64_t outputs, at::ScalarType type,
                         const std::optional<at::Tensor>& bias, std::optional<int64_t> gelu);

}  // namespace plain
}  // namespace diptych::ops
