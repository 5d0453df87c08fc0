#include "ops/matmul_gelu.h"

#include "ops/bias_gelu.h"
#include "ops/dispatch.h"
#include "ops/matmul.h"

namespace diptych::ops {
namespace {

const Operator<plain::matmul_gelu> matmul_gelu_op("matmul_gelu");
const Operator<plain::matmul_gelu_backward> matmul_gelu_backward_op("matmul_gelu_backward");

void check_shapes(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0) && bias.sizes().equals({b.size(1)}),
              "matmul_gelu expects [rows, depth], [depth, width] and [width], and got ", a.sizes(), ", ", b.sizes(),
              " and ", bias.sizes());
}

}  // namespace

Activated matmul_gelu(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias, Gelu form) {
  check_shapes(a, b, bias);
  auto [hidden, y] = matmul_gelu_op(a, b, bias, static_cast<int64_t>(form));
  return {hidden, y};
}

ActivationGradients matmul_gelu_backward(const at::Tensor& a, const at::Tensor& b, const at::Tensor& hidden,
                                         const at::Tensor& bias, Gelu form) {
  check_shapes(a, b, bias);
  TORCH_CHECK(hidden.sizes().equals({a.size(0), b.size(1)}), "matmul_gelu_backward expects hidden values of [",
              a.size(0), ", ", b.size(1), "], and got ", hidden.sizes());
  auto [dhidden, dbias, y] = matmul_gelu_backward_op(a, b, hidden, bias, static_cast<int64_t>(form));
  return {dhidden, dbias, y};
}

std::tuple<at::Tensor, at::Tensor> plain::matmul_gelu(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                                                      int64_t form) {
  const at::Tensor hidden = ops::matmul(a, b);
  return {hidden, ops::bias_gelu(hidden, bias, static_cast<Gelu>(form))};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> plain::matmul_gelu_backward(const at::Tensor& a, const at::Tensor& b,
                                                                           const at::Tensor& hidden,
                                                                           const at::Tensor& bias, int64_t form) {
  auto [dhidden, dbias] = ops::bias_gelu_backward(ops::matmul(a, b), hidden, bias, static_cast<Gelu>(form));
  return {dhidden, dbias, ops::bias_gelu(hidden, bias, static_cast<Gelu>(form))};
}

}  // namespace diptych::ops
