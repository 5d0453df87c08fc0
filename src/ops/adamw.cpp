#include "ops/adamw.h"

#include <cmath>

#include "ops/dispatch.h"

namespace diptych::ops {

void adamw(const AdamWTensors& tensors, const AdamWSettings& settings) {
  const auto& [weight, grad, exp_avg, exp_avg_sq, rounded] = tensors;
  for (const at::Tensor& tensor : {weight, grad, exp_avg, exp_avg_sq, rounded.defined() ? rounded : weight}) {
    TORCH_CHECK(tensor.is_contiguous() && tensor.sizes() == weight.sizes(), "adamw expects contiguous tensors of ",
                weight.sizes(), ", and got ", tensor.sizes());
  }
  dispatch<plain::adamw>("diptych::adamw", weight, grad, exp_avg, exp_avg_sq, if_defined(rounded), settings.lr,
                         settings.beta1, settings.beta2, settings.eps, settings.weight_decay, settings.step,
                         settings.grad_scale);
}

// A step that is skipped has every rate multiplied by 0.
void plain::adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                  const at::Tensor& exp_avg_sq, const std::optional<at::Tensor>& rounded, double lr, double beta1,
                  double beta2, double eps, double weight_decay, const at::Tensor& step, const at::Tensor& grad_scale) {
  const at::Tensor is_taken = grad_scale.isfinite();
  const at::Tensor taken = is_taken.to(weight.scalar_type());
  // 1 - beta^step, in a form that keeps its digits when beta is near 1.
  const auto correction = [&](double beta) { return step.to(weight.scalar_type()).mul(std::log(beta)).expm1().neg(); };

  const at::Tensor scratch = grad.mul(grad_scale).masked_fill_(is_taken.logical_not(), 0);
  exp_avg.lerp_(scratch, taken.mul(1 - beta1));
  exp_avg_sq.lerp_(scratch.square_(), taken.mul(1 - beta2));
  scratch.copy_(exp_avg_sq).div_(correction(beta2)).sqrt_().add_(eps).reciprocal_();
  weight.mul_(taken.mul(-lr * weight_decay).add_(1));
  weight.addcmul_(exp_avg, scratch.mul_(taken.mul(-lr).div_(correction(beta1))));
  if (rounded) rounded->copy_(weight);
}

TORCH_LIBRARY_FRAGMENT(diptych, library) {
  define<plain::adamw>(library,
                       "adamw(Tensor(a!) weight, Tensor grad, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, "
                       "Tensor(d!)? rounded, float lr, float beta1, float beta2, float eps, float weight_decay, "
                       "Tensor step, Tensor grad_scale) -> ()");
}

}  // namespace diptych::ops
