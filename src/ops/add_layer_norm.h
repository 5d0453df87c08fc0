#pragma once

#include <ATen/core/Tensor.h>

#include "ops/packed_linear.h"

namespace diptych::ops {

struct Normalized {
  at::Tensor sum;   // [rows, width], in the type of x
  at::Tensor y;     // [rows, width]
  at::Tensor mean;  // [rows]
  at::Tensor rstd;  // [rows]
};

// sum = x + branch and y = LayerNorm(sum), of type `y_type`. `branch` may be undefined. With kLevels, y is only for
// `packed_linear`.
Normalized add_layer_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gamma,
                          const at::Tensor& beta, double eps, at::ScalarType y_type);

struct NormGradients {
  at::Tensor dx;  // For x and for branch alike.
  at::Tensor dgamma;
  at::Tensor dbeta;
};

// `dsum` is the gradient that reaches the sum by the residual path. It may be undefined.
NormGradients add_layer_norm_backward(const at::Tensor& dy, const at::Tensor& dsum, const Normalized& forward,
                                      const at::Tensor& gamma);

namespace plain {

// The sum is undefined when there is no branch, since an operator may not return its argument.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> add_layer_norm(const at::Tensor& x,
                                                                          const std::optional<at::Tensor>& branch,
                                                                          const at::Tensor& gamma,
                                                                          const at::Tensor& beta, double eps,
                                                                          at::ScalarType y_type);

std::tuple<at::Tensor, at::Tensor, at::Tensor> add_layer_norm_backward(const at::Tensor& dy,
                                                                       const std::optional<at::Tensor>& dsum,
                                                                       const at::Tensor& sum, const at::Tensor& mean,
                                                                       const at::Tensor& rstd, const at::Tensor& gamma);

}  // namespace plain
}  // namespace diptych::ops
