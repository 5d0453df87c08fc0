#include "nn/linear.h"

#include "ops/autograd.h"
#include "ops/matmul.h"
#include "ops/matmul_gelu.h"
#include "ops/reductions.h"

namespace diptych {
namespace {

// The gradient of an output as a factor of products, and that of the bias if it takes one.
ops::SummedRows take_gradient(const at::Tensor& dy, at::ScalarType type, bool wants_dbias) {
  return wants_dbias ? ops::cast_and_sum(dy.contiguous(), type) : ops::SummedRows{.rows = dy.to(type).contiguous()};
}

}  // namespace

Linear::Linear(const Scope& scope, const std::vector<int64_t>& shape, Init weight, std::optional<Init> bias,
               Arithmetic arithmetic)
    : Layer(scope),
      weight_(declare("weight", shape, weight)),
      bias_(bias ? &declare("bias", {shape[0]}, *bias) : nullptr) {
  weight_.use_as_matrix(runtime(), arithmetic);
}

at::Tensor Linear::slice(const Activation& x, Outputs outputs, const at::Tensor& bias) const {
  return with_hooks([&] {
    const at::Tensor whole = bias.defined() ? bias : this->bias();
    return product(x, outputs, whole.defined() ? whole.narrow(0, outputs.first, outputs.count) : whole);
  });
}

// Rows that a norm has rounded to integers stay so.
Activation Linear::as_factor(const Activation& x) const {
  const at::ScalarType type = weight_.matrix().type();
  if (!x.value.is_floating_point() || (x.value.scalar_type() == type && x.value.is_contiguous())) return x;
  return x.value.to(type).contiguous();
}

at::Tensor Linear::product(const Activation& x, Outputs outputs, const at::Tensor& bias) const {
  const Activation rows = as_factor(x);
  const at::Tensor y = multiply(rows.value, outputs, bias);
  return with_backward(y, rows, outputs, bias, adapter_.add_to(y, rows.value, outputs.first));
}

// Under LoRA the backward pass needs the plain matrix, and a packed one beside it would double the model's memory.
at::Tensor Linear::multiply(const at::Tensor& rows, Outputs outputs, const at::Tensor& bias) const {
  if (weight_.is_trained() || is_adapted()) return ops::matmul(rows, matrix(outputs).t(), bias);
  return ops::packed_linear(rows, weight_.matrix().packed(outputs.first, outputs.count), bias);
}

at::Tensor Linear::with_backward(const at::Tensor& y, const Activation& x, Outputs outputs, const at::Tensor& bias,
                                 const Adapter::Pass& adapted) const {
  ops::Tensors inputs = adapter_.leaves(adapted);
  const bool needs_input = weight_.is_trained() || !inputs.empty();
  inputs.insert(inputs.begin(), {x.value, bias, weight_.leaf()});
  if (!ops::needs_backward(inputs)) return y;
  const auto backward = [this, outputs, adapted, input = needs_input ? x.saved() : nullptr,
                         wants_dx = x.value.requires_grad(),
                         wants_dbias = ops::needs_backward(bias)](const at::Tensor& dy) {
    const auto [dproduct, dbias] = take_gradient(dy, weight_.matrix().type(), wants_dbias);
    if (weight_.is_trained()) weight_.grad().add_product(dproduct.t(), input(), outputs.first);
    const at::Tensor dx = wants_dx ? ops::matmul(dproduct, matrix(outputs)) : at::Tensor();
    if (!adapted.parts.empty()) adapter_.backward(adapted, dproduct, input(), dx);
    return ops::Tensors{dx, dbias};
  };
  return ops::taking_any_gradient(ops::with_backward(y, inputs, backward));
}

at::Tensor Linear::through_gelu_into(const Linear& next, const Activation& x, Gelu form) const {
  const Activation rows = as_factor(x);
  const at::Tensor own_bias = bias(), next_bias = next.bias();
  if (!weight_.is_trained() && !ops::needs_backward({rows.value, own_bias})) {
    const at::Tensor y =
        ops::packed_linear(rows.value, weight_.matrix().packed(0, all_outputs().count), own_bias, form);
    return next.product(y, next.all_outputs(), next_bias);
  }
  const ops::Activated first = ops::matmul_gelu(rows.value, matrix(all_outputs()).t(), own_bias, form);
  const auto backward = [&next, hidden = first.hidden, own_bias, form](const at::Tensor& dy) {
    const auto [dproduct, dnext_bias] = take_gradient(dy, hidden.scalar_type(), /*wants_dbias=*/true);
    const auto [dhidden, dbias, y] =
        ops::matmul_gelu_backward(dproduct, next.matrix(next.all_outputs()), hidden, own_bias, form);
    if (next.weight_.is_trained()) next.weight_.grad().add_product(dproduct.t(), y);
    return ops::Tensors{dhidden, dbias, dnext_bias};
  };
  const at::Tensor hidden = with_backward(first.hidden, rows, all_outputs(), {});
  return ops::taking_any_gradient(ops::with_backward(next.multiply(first.y, next.all_outputs(), next_bias),
                                                     {hidden, own_bias, next_bias, next.weight_.leaf()}, backward));
}

}  // namespace diptych
