#include "ops/sgd.h"

#include "ops/dispatch.h"

namespace diptych::ops {

const Operator<plain::sgd> sgd_op("sgd");

void sgd(const SgdTensors& tensors, const SgdSettings& settings) {
  const auto& [weight, grad, velocity, rounded] = tensors;
  check_laid_out_alike("sgd", {weight, grad, velocity, rounded});
  sgd_op(weight, grad, if_defined(velocity), if_defined(rounded), settings.lr, settings.momentum, settings.weight_decay,
         settings.grad_scale);
}

// A step that is skipped has a gradient of 0, a momentum of 1 and a rate of 0.
void plain::sgd(const at::Tensor& weight, const at::Tensor& grad, const std::optional<at::Tensor>& velocity,
                const std::optional<at::Tensor>& rounded, double lr, double momentum, double weight_decay,
                const at::Tensor& grad_scale) {
  const at::Tensor is_skipped = grad_scale.isfinite().logical_not();
  const auto unless_skipped = [&](double value, double instead) {
    return weight.new_full({}, value).masked_fill_(is_skipped, instead);
  };
  at::Tensor step = grad.mul(grad_scale).add_(weight, weight_decay).masked_fill_(is_skipped, 0);
  if (velocity) step = velocity->mul_(unless_skipped(momentum, 1)).add_(step);
  weight.addcmul_(step, unless_skipped(-lr, 0));
  if (rounded) rounded->copy_(weight);
}

}  // namespace diptych::ops
