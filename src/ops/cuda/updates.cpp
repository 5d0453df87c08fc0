#include <cmath>

#include "ops/adamw.h"
#include "ops/cuda/common.h"
#include "ops/sgd.h"

namespace diptych::ops::cuda {
namespace {

gpu::AdamW arguments(const AdamWTensors& tensors, const AdamWSettings& settings) {
  const auto& [weight, grad, exp_avg, exp_avg_sq, rounded] = tensors;
  TORCH_CHECK(settings.step.device() == weight.device() && settings.grad_scale.device() == weight.device(),
              "adamw expects its scalars on ", weight.device());
  return {.count = weight.numel(),
          .lr = static_cast<float>(settings.lr),
          .weight_decay = static_cast<float>(settings.weight_decay),
          .shrink = static_cast<float>(1 - settings.lr * settings.weight_decay),
          .eps = static_cast<float>(settings.eps),
          .one_minus_beta1 = static_cast<float>(1 - settings.beta1),
          .beta2 = static_cast<float>(settings.beta2),
          .one_minus_beta2 = static_cast<float>(1 - settings.beta2),
          .log_beta1 = static_cast<float>(std::log(settings.beta1)),
          .log_beta2 = static_cast<float>(std::log(settings.beta2)),
          .step = settings.step.const_data_ptr<int64_t>(),
          .grad_scale = settings.grad_scale.const_data_ptr<float>(),
          .grad = floats(grad),
          .weight = floats(weight),
          .exp_avg = floats(exp_avg),
          .exp_avg_sq = floats(exp_avg_sq),
          .rounded_type = kernel_type((rounded.defined() ? rounded : weight).scalar_type()),
          .rounded = values(rounded)};
}

void fused_adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                 const at::Tensor& exp_avg_sq, const std::optional<at::Tensor>& rounded, double lr, double beta1,
                 double beta2, double eps, double weight_decay, bool decoupled, const at::Tensor& step,
                 const at::Tensor& grad_scale) {
  if (!are_packed_floats(weight, grad, exp_avg, exp_avg_sq) || !is_packed(rounded)) {
    plain::adamw(weight, grad, exp_avg, exp_avg_sq, rounded, lr, beta1, beta2, eps, weight_decay, decoupled, step,
                 grad_scale);
    return;
  }
  launch(decoupled ? gpu::adamw : gpu::adam, weight,
         arguments({weight, grad, exp_avg, exp_avg_sq, rounded.value_or(at::Tensor())},
                   {lr, beta1, beta2, eps, weight_decay, step, grad_scale}));
}

void find_direction(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                    const at::Tensor& exp_avg_sq, double beta1, double beta2, double eps, double weight_decay,
                    const at::Tensor& step, const at::Tensor& grad_scale) {
  if (!are_packed_floats(weight, grad, exp_avg, exp_avg_sq)) {
    plain::lamb_direction(weight, grad, exp_avg, exp_avg_sq, beta1, beta2, eps, weight_decay, step, grad_scale);
    return;
  }
  launch(gpu::lamb_direction, weight,
         arguments({weight, grad, exp_avg, exp_avg_sq}, {/*lr=*/1, beta1, beta2, eps, weight_decay, step, grad_scale}));
}

void fused_sgd(const at::Tensor& weight, const at::Tensor& grad, const std::optional<at::Tensor>& velocity,
               const std::optional<at::Tensor>& rounded, double lr, double momentum, double weight_decay,
               const at::Tensor& grad_scale) {
  if (!are_packed_floats(weight, grad, velocity) || !is_packed(rounded)) {
    plain::sgd(weight, grad, velocity, rounded, lr, momentum, weight_decay, grad_scale);
    return;
  }
  TORCH_CHECK(grad_scale.device() == weight.device(), "sgd expects its scalar on ", weight.device());
  launch(gpu::sgd, weight,
         {.count = weight.numel(),
          .lr = static_cast<float>(lr),
          .momentum = static_cast<float>(momentum),
          .weight_decay = static_cast<float>(weight_decay),
          .grad_scale = grad_scale.const_data_ptr<float>(),
          .grad = floats(grad),
          .weight = floats(weight),
          .velocity = floats(velocity),
          .rounded_type = kernel_type(rounded.value_or(weight).scalar_type()),
          .rounded = values(rounded)});
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) {
  library.impl("adamw", TORCH_FN(fused_adamw));
  library.impl("lamb_direction", TORCH_FN(find_direction));
  library.impl("sgd", TORCH_FN(fused_sgd));
}

}  // namespace diptych::ops::cuda
