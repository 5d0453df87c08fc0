#include "ops/packed_linear.h"

#include "kernels/levels.h"
#include "ops/bias_gelu.h"
#include "ops/dispatch.h"
#include "ops/matmul.h"

namespace diptych::ops {

const Operator<plain::pack_matrix> pack_matrix_op("pack_matrix");
const Operator<plain::packed_linear> packed_linear_op("packed_linear");

PackedMatrix pack_matrix(const at::Tensor& weight, bool in_integers) {
  TORCH_CHECK(weight.dim() == 2 && weight.numel() > 0, "pack_matrix expects [outputs, inputs], and got ",
              weight.sizes());
  return {weight.size(0), weight.size(1), weight.scalar_type(), pack_matrix_op(weight, in_integers)};
}

at::Tensor packed_linear(const at::Tensor& x, const PackedMatrix& weight, const at::Tensor& bias,
                         std::optional<Gelu> gelu) {
  const bool is_rounded = x.scalar_type() == kLevels && weight.parts[0].scalar_type() == kLevels;
  TORCH_CHECK(x.dim() == 2 && x.size(1) == (is_rounded ? kernels::left_row_bytes(weight.inputs) : weight.inputs) &&
                  (bias.defined() ? bias.sizes().equals({weight.outputs}) : !gelu),
              "packed_linear expects [rows, ", weight.inputs, "] and a bias of [", weight.outputs, "], and got ",
              x.sizes());
  return packed_linear_op(x, weight.parts, weight.outputs, weight.type, if_defined(bias),
                          gelu ? std::optional(static_cast<int64_t>(*gelu)) : std::nullopt);
}

std::vector<at::Tensor> plain::pack_matrix(const at::Tensor& weight, bool in_integers) {
  TORCH_CHECK(!in_integers, "pack_matrix cannot round a matrix of ", weight.toString(), " to integers");
  return {weight.alias()};
}

at::Tensor plain::packed_linear(const at::Tensor& x, at::TensorList parts, int64_t /*outputs*/, at::ScalarType /*type*/,
                                const std::optional<at::Tensor>& bias, std::optional<int64_t> gelu) {
  const at::Tensor added = bias.value_or(at::Tensor());
  if (gelu) return ops::bias_gelu(ops::matmul(x, parts[0].t()), added, static_cast<Gelu>(*gelu));
  return ops::matmul(x, parts[0].t(), added);
}

}  // namespace diptych::ops
