#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/gelu_form.h"

namespace diptych::ops {

// GELU(x + bias) for x [rows, width] and bias [width].
at::Tensor bias_gelu(const at::Tensor& x, const at::Tensor& bias, Gelu form);

// dx and dbias.
std::tuple<at::Tensor, at::Tensor> bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& bias,
                                                      Gelu form);

namespace plain {

at::Tensor bias_gelu(const at::Tensor& x, const at::Tensor& bias, int64_t form);
std::tuple<at::Tensor, at::Tensor> bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& bias,
                                                      int64_t form);

}  // namespace plain
}  // namespace diptych::ops
