#include "ops/add_layer_norm.h"

#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

const Operator<plain::add_layer_norm> add_layer_norm_op("add_layer_norm");
const Operator<plain::add_layer_norm_backward> add_layer_norm_backward_op("add_layer_norm_backward");

void check_rows(const at::Tensor& x, const at::Tensor& other, const at::Tensor& gamma) {
  TORCH_CHECK(x.dim() == 2 && gamma.sizes() == x.sizes().slice(1) && (!other.defined() || other.sizes() == x.sizes()),
              "add_layer_norm expects [rows, width] and [width], and got ", x.sizes(), " and ", gamma.sizes());
}

}  // namespace

Normalized add_layer_norm(const at::Tensor& x, const at::Tensor& branch, const at::Tensor& gamma,
                          const at::Tensor& beta, double eps, at::ScalarType y_type) {
  check_rows(x, branch, gamma);
  auto [sum, y, mean, rstd] = add_layer_norm_op(x, if_defined(branch), gamma, beta, eps, y_type);
  return {branch.defined() ? sum : x, y, mean, rstd};
}

NormGradients add_layer_norm_backward(const at::Tensor& dy, const at::Tensor& dsum, const Normalized& forward,
                                      const at::Tensor& gamma) {
  check_rows(forward.sum, dy, gamma);
  check_rows(forward.sum, dsum, gamma);
  auto [dx, dgamma, dbeta] =
      add_layer_norm_backward_op(dy, if_defined(dsum), forward.sum, forward.mean, forward.rstd, gamma);
  return {dx, dgamma, dbeta};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> plain::add_layer_norm(
    const at::Tensor& x, const std::optional<at::Tensor>& branch, const at::Tensor& gamma, const at::Tensor& beta,
    double eps, at::ScalarType y_type) {
  const at::Tensor sum = branch ? x.add(*branch) : at::Tensor();
  auto [y, mean, rstd] = at::native_layer_norm(branch ? sum : x, gamma.sizes(), gamma, beta, eps);
  return {sum, y_type == kLevels ? y : y.to(y_type), mean.flatten(), rstd.flatten()};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> plain::add_layer_norm_backward(
    const at::Tensor& dy, const std::optional<at::Tensor>& dsum, const at::Tensor& sum, const at::Tensor& mean,
    const at::Tensor& rstd, const at::Tensor& gamma) {
  // Beta's value plays no part; gamma stands in for its shape.
  auto [dx, dgamma, dbeta] =
      at::native_layer_norm_backward(dy.to(sum.scalar_type()).contiguous(), sum, gamma.sizes(), mean.unsqueeze(1),
                                     rstd.unsqueeze(1), gamma, gamma, {true, true, true});
  return {dsum ? dx.add_(*dsum) : dx, dgamma, dbeta};
}

}  // namespace diptych::ops
