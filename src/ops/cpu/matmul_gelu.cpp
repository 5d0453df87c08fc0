#include "ops/matmul_gelu.h"

#include "ops/cpu/products.h"

namespace diptych::ops::cpu {
namespace {

using kernels::Bf16;

// In fp32 the products take so long that the passes between them hardly count.
bool suits_tiles(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias) {
  return are_bf16_factors(a, b) && is_dense_float(bias);
}

std::tuple<at::Tensor, at::Tensor> fused_matmul_gelu(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias,
                                                     int64_t form) {
  if (!suits_tiles(a, b, bias)) return plain::matmul_gelu(a, b, bias, form);
  const at::Tensor hidden = a.new_empty({a.size(0), b.size(1)}), y = a.new_empty(hidden.sizes());
  multiply_bf16(a, b, [&](const ResultBlock& strip, kernels::Rows<const float> sums) {
    const auto [first, rows, column, width] = strip;
    // From the rounded values, since the backward pass has only those.
    const kernels::Rows<Bf16> rounded = rows_from<Bf16>(hidden, first, column);
    kernels::add_rows({.rows = rows, .width = width, .x = sums, .y = rounded});
    kernels::bias_gelu({.rows = rows,
                        .width = width,
                        .form = static_cast<Gelu>(form),
                        .x = rounded.as_const(),
                        .bias = row(bias, column),
                        .y = output_from(y, first, column)});
  });
  return {hidden, y};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> fused_matmul_gelu_backward(const at::Tensor& a, const at::Tensor& b,
                                                                          const at::Tensor& hidden,
                                                                          const at::Tensor& bias, int64_t form) {
  if (!suits_tiles(a, b, bias) || !is_bf16(hidden) || !hidden.is_contiguous())
    return plain::matmul_gelu_backward(a, b, hidden, bias, form);
  const at::Tensor dhidden = hidden.new_empty(hidden.sizes()), y = hidden.new_empty(hidden.sizes());
  // The strips' rows do not depend on the threads, so neither does the rounding.
  const at::Tensor partial = bias.new_zeros({ceil_div(a.size(0), kernels::kTileSide), b.size(1)});
  multiply_bf16(a, b, [&](const ResultBlock& strip, kernels::Rows<const float> sums) {
    const auto [first, rows, column, width] = strip;
    kernels::bias_gelu_backward({.rows = rows,
                                 .width = width,
                                 .form = static_cast<Gelu>(form),
                                 .dy = sums,
                                 .x = input_from(hidden, first, column),
                                 .bias = row(bias, column),
                                 .dx = output_from(dhidden, first, column),
                                 .dbias = row(partial, first / kernels::kTileSide) + column,
                                 .y = rows_from<Bf16>(y, first, column)});
  });
  return {dhidden, partial.sum(0), y};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("matmul_gelu", TORCH_FN(fused_matmul_gelu));
  library.impl("matmul_gelu_backward", TORCH_FN(fused_matmul_gelu_backward));
}

}  // namespace diptych::ops::cpu
