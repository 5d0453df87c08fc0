#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// GELU(x + bias) for x [rows, width] and bias [width]. The exact form, or if `quick`, z * sigmoid(1.702 z).
at::Tensor bias_gelu(const at::Tensor& x, const at::Tensor& bias, bool quick);

// dx and dbias.
std::tuple<at::Tensor, at::Tensor> bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& bias,
                                                      bool quick);

namespace plain {

at::Tensor bias_gelu(const at::Tensor& x, const at::Tensor& bias, bool quick);
std::tuple<at::Tensor, at::Tensor> bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& bias,
                                                      bool quick);

}  // namespace plain
}  // namespace diptych::ops
