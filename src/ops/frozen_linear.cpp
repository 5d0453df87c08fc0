#include "ops/frozen_linear.h"

#include "ops/dispatch.h"
#include "ops/matmul.h"

namespace diptych::ops {

FrozenMatrix freeze(const at::Tensor& weight, bool in_integers) {
  TORCH_CHECK(weight.dim() == 2 && weight.numel() > 0, "freeze expects [outputs, inputs], and got ", weight.sizes());
  return {weight.size(0), weight.size(1), dispatch<plain::freeze>("diptych::freeze", weight, in_integers)};
}

at::Tensor frozen_linear(const at::Tensor& x, const FrozenMatrix& weight, const at::Tensor& bias) {
  TORCH_CHECK(x.dim() == 2 && x.size(1) == weight.inputs && (!bias.defined() || bias.sizes().equals({weight.outputs})),
              "frozen_linear expects [rows, ", weight.inputs, "] and a bias of [", weight.outputs, "], and got ",
              x.sizes());
  return dispatch<plain::frozen_linear>("diptych::frozen_linear", x, weight.parts, weight.outputs, if_defined(bias));
}

std::vector<at::Tensor> plain::freeze(const at::Tensor& weight, bool in_integers) {
  TORCH_CHECK(!in_integers, "freeze cannot round a matrix of ", weight.toString(), " to integers");
  return {weight.alias()};
}

at::Tensor plain::frozen_linear(const at::Tensor& x, at::TensorList parts, int64_t /*outputs*/,
                                const std::optional<at::Tensor>& bias) {
  return ops::matmul(x, parts[0].t(), bias.value_or(at::Tensor()));
}

TORCH_LIBRARY_FRAGMENT(diptych, library) {
  define<plain::freeze>(library, "freeze(Tensor(a -> *) weight, bool in_integers) -> Tensor(a)[]");
  define<plain::frozen_linear>(library, "frozen_linear(Tensor x, Tensor[] parts, int outputs, Tensor? bias) -> Tensor");
}

}  // namespace diptych::ops
