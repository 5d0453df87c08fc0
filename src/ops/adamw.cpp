#include "ops/adamw.h"

#include <cmath>

#include "ops/dispatch.h"

// In the plain forms, a step that is skipped has every rate multiplied by 0.
namespace diptych::ops {
namespace {

const Operator<plain::adamw> adamw_op("adamw");
const Operator<plain::lamb_direction> lamb_direction_op("lamb_direction");

// 1 - beta^step, in a form that keeps its digits when beta is near 1.
at::Tensor correction(double beta, const at::Tensor& step, at::ScalarType type) {
  return step.to(type).mul(std::log(beta)).expm1().neg();
}

// Takes the gradient in `scratch` into both moments, and leaves there what the first is to be multiplied by.
void advance_moments(const at::Tensor& scratch, const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq, double beta1,
                     double beta2, double eps, const at::Tensor& step, const at::Tensor& is_taken) {
  const at::Tensor taken = is_taken.to(scratch.scalar_type());
  scratch.masked_fill_(is_taken.logical_not(), 0);
  exp_avg.lerp_(scratch, taken.mul(1 - beta1));
  exp_avg_sq.lerp_(scratch.square_(), taken.mul(1 - beta2));
  scratch.copy_(exp_avg_sq).div_(correction(beta2, step, scratch.scalar_type())).sqrt_().add_(eps).reciprocal_();
}

}  // namespace

void adamw(const AdamWTensors& tensors, const AdamWSettings& settings) {
  const auto& [weight, grad, exp_avg, exp_avg_sq, rounded] = tensors;
  check_laid_out_alike("adamw", {weight, grad, exp_avg, exp_avg_sq, rounded});
  adamw_op(weight, grad, exp_avg, exp_avg_sq, if_defined(rounded), settings.lr, settings.beta1, settings.beta2,
           settings.eps, settings.weight_decay, settings.decoupled, settings.step, settings.grad_scale);
}

void lamb_direction(const AdamWTensors& tensors, const AdamWSettings& settings) {
  const auto& [weight, grad, exp_avg, exp_avg_sq, rounded] = tensors;
  check_laid_out_alike("lamb_direction", {weight, grad, exp_avg, exp_avg_sq});
  lamb_direction_op(weight, grad, exp_avg, exp_avg_sq, settings.beta1, settings.beta2, settings.eps,
                    settings.weight_decay, settings.step, settings.grad_scale);
}

void plain::adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                  const at::Tensor& exp_avg_sq, const std::optional<at::Tensor>& rounded, double lr, double beta1,
                  double beta2, double eps, double weight_decay, bool decoupled, const at::Tensor& step,
                  const at::Tensor& grad_scale) {
  const at::Tensor is_taken = grad_scale.isfinite();
  const at::Tensor taken = is_taken.to(weight.scalar_type());
  const at::Tensor scratch = grad.mul(grad_scale);
  if (decoupled) {
    weight.mul_(taken.mul(-lr * weight_decay).add_(1));
  } else {
    scratch.add_(weight, weight_decay);
  }
  advance_moments(scratch, exp_avg, exp_avg_sq, beta1, beta2, eps, step, is_taken);
  weight.addcmul_(exp_avg, scratch.mul_(taken.mul(-lr).div_(correction(beta1, step, weight.scalar_type()))));
  if (rounded) rounded->copy_(weight);
}

void plain::lamb_direction(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                           const at::Tensor& exp_avg_sq, double beta1, double beta2, double eps, double weight_decay,
                           const at::Tensor& step, const at::Tensor& grad_scale) {
  advance_moments(grad.mul_(grad_scale), exp_avg, exp_avg_sq, beta1, beta2, eps, step, grad_scale.isfinite());
  grad.mul_(exp_avg).div_(correction(beta1, step, weight.scalar_type())).add_(weight, weight_decay);
}

}  // namespace diptych::ops
