#include "ops/adamw.h"

#include <cmath>

#include "ops/dispatch.h"

namespace diptych::ops {

void adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq,
           const AdamWSettings& settings) {
  for (const at::Tensor& tensor : {weight, grad, exp_avg, exp_avg_sq}) {
    TORCH_CHECK(tensor.is_contiguous() && tensor.sizes() == weight.sizes(), "adamw expects contiguous tensors of ",
                weight.sizes(), ", and got ", tensor.sizes());
  }
  dispatch<plain::adamw>("diptych::adamw", weight, grad, exp_avg, exp_avg_sq, settings.lr, settings.beta1,
                         settings.beta2, settings.eps, settings.weight_decay, settings.step, settings.grad_scale);
}

void plain::adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                  const at::Tensor& exp_avg_sq, double lr, double beta1, double beta2, double eps, double weight_decay,
                  int64_t step, double grad_scale) {
  const at::Tensor scaled = grad.mul(grad_scale);
  exp_avg.lerp_(scaled, 1 - beta1);
  exp_avg_sq.mul_(beta2).addcmul_(scaled, scaled, 1 - beta2);
  const at::Tensor spread = exp_avg_sq.sqrt().div_(std::sqrt(1 - std::pow(beta2, step))).add_(eps);
  weight.mul_(1 - lr * weight_decay).addcdiv_(exp_avg, spread, -lr / (1 - std::pow(beta1, step)));
}

TORCH_LIBRARY_FRAGMENT(diptych, library) {
  define<plain::adamw>(library,
                       "adamw(Tensor(a!) weight, Tensor grad, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, float lr, "
                       "float beta1, float beta2, float eps, float weight_decay, int step, float grad_scale) -> ()");
}

}  // namespace diptych::ops
