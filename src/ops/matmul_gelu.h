#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/gelu_form.h"

// The activation of an MLP that trains, joined to the product before it in each pass.
namespace diptych::ops {

struct Activated {
  at::Tensor hidden;  // a * b
  at::Tensor y;       // GELU(hidden + bias)
};
Activated matmul_gelu(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Gelu form);

struct ActivationGradients {
  at::Tensor dhidden, dbias;
  at::Tensor y;  // The forward pass's result again.
};

// From a * b, which is the gradient of y.
ActivationGradients matmul_gelu_backward(const at::Tensor& a, const at::Tensor& b, const at::Tensor& hidden,
                                         const at::Tensor& bias, Gelu form);

namespace plain {

std::tuple<at::Tensor, at::Tensor> matmul_gelu(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                                               int64_t form);
std::tuple<at::Tensor, at::Tensor, at::Tensor> matmul_gelu_backward(const at::Tensor& a, const at::Tensor& b,
                                                                    const at::Tensor& hidden, const at::Tensor& bias,
                                                                    int64_t form);

}  // namespace plain
}  // namespace diptych::ops
