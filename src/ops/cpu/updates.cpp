#include <cmath>

#include "kernels/kernels.h"
#include "ops/adamw.h"
#include "ops/cpu/common.h"
#include "ops/sgd.h"

namespace diptych::ops::cpu {
namespace {

// A kernel writes the copy of the weights itself if it is in bf16, and null is for any other.
kernels::Bf16* bf16_copy(const at::Tensor& rounded, int64_t first) {
  return is_bf16(rounded) ? static_cast<kernels::Bf16*>(rounded.data_ptr()) + first : nullptr;
}

// Calls `kernel` with each thread's share, unless the step is skipped.
template <class Kernel>
void on_threads(const AdamWTensors& tensors, const AdamWSettings& settings, const Kernel& kernel) {
  const auto scale = settings.grad_scale.item<float>();
  const auto steps = settings.step.item<double>();
  if (!std::isfinite(scale)) return;
  at::parallel_for(0, tensors.weight.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    kernel(kernels::AdamWUpdate{.count = end - first,
                                .grad_scale = scale,
                                .shrink = static_cast<float>(1 - settings.lr * settings.weight_decay),
                                .one_minus_beta1 = static_cast<float>(1 - settings.beta1),
                                .beta2 = static_cast<float>(settings.beta2),
                                .one_minus_beta2 = static_cast<float>(1 - settings.beta2),
                                .eps = static_cast<float>(settings.eps),
                                .step_size = static_cast<float>(settings.lr / (1 - std::pow(settings.beta1, steps))),
                                .inverse_correction =
                                    static_cast<float>(1 / std::sqrt(1 - std::pow(settings.beta2, steps))),
                                .grad = tensors.grad.const_data_ptr<float>() + first,
                                .weight = tensors.weight.data_ptr<float>() + first,
                                .exp_avg = tensors.exp_avg.data_ptr<float>() + first,
                                .exp_avg_sq = tensors.exp_avg_sq.data_ptr<float>() + first,
                                .rounded = bf16_copy(tensors.rounded, first)},
           first);
  });
  if (tensors.rounded.defined() && !is_bf16(tensors.rounded)) tensors.rounded.copy_(tensors.weight);
}

void fused_adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                 const at::Tensor& exp_avg_sq, const std::optional<at::Tensor>& rounded, double lr, double beta1,
                 double beta2, double eps, double weight_decay, bool decoupled, const at::Tensor& step,
                 const at::Tensor& grad_scale) {
  if (!are_dense_floats(weight, grad, exp_avg, exp_avg_sq)) {
    plain::adamw(weight, grad, exp_avg, exp_avg_sq, rounded, lr, beta1, beta2, eps, weight_decay, decoupled, step,
                 grad_scale);
    return;
  }
  const auto kernel = [&](const kernels::AdamWUpdate& share, int64_t /*first*/) {
    decoupled ? kernels::adamw(share) : kernels::adam(share, static_cast<float>(weight_decay));
  };
  on_threads({weight, grad, exp_avg, exp_avg_sq, or_undefined(rounded)},
             {lr, beta1, beta2, eps, weight_decay, step, grad_scale}, kernel);
}

void find_direction(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                    const at::Tensor& exp_avg_sq, double beta1, double beta2, double eps, double weight_decay,
                    const at::Tensor& step, const at::Tensor& grad_scale) {
  if (!are_dense_floats(weight, grad, exp_avg, exp_avg_sq)) {
    plain::lamb_direction(weight, grad, exp_avg, exp_avg_sq, beta1, beta2, eps, weight_decay, step, grad_scale);
    return;
  }
  const auto kernel = [&](const kernels::AdamWUpdate& share, int64_t first) {
    kernels::lamb_direction(share, static_cast<float>(weight_decay), grad.data_ptr<float>() + first);
  };
  on_threads({weight, grad, exp_avg, exp_avg_sq}, {/*lr=*/1, beta1, beta2, eps, weight_decay, step, grad_scale},
             kernel);
}

void fused_sgd(const at::Tensor& weight, const at::Tensor& grad, const std::optional<at::Tensor>& velocity,
               const std::optional<at::Tensor>& rounded, double lr, double momentum, double weight_decay,
               const at::Tensor& grad_scale) {
  if (!are_dense_floats(weight, grad, velocity)) {
    plain::sgd(weight, grad, velocity, rounded, lr, momentum, weight_decay, grad_scale);
    return;
  }
  const auto scale = grad_scale.item<float>();
  if (!std::isfinite(scale)) return;
  at::parallel_for(0, weight.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    kernels::sgd({.count = end - first,
                  .grad_scale = scale,
                  .lr = static_cast<float>(lr),
                  .momentum = static_cast<float>(momentum),
                  .weight_decay = static_cast<float>(weight_decay),
                  .grad = grad.const_data_ptr<float>() + first,
                  .weight = weight.data_ptr<float>() + first,
                  .velocity = velocity ? velocity->data_ptr<float>() + first : nullptr,
                  .rounded = bf16_copy(or_undefined(rounded), first)});
  });
  if (rounded && !is_bf16(*rounded)) rounded->copy_(weight);
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("adamw", TORCH_FN(fused_adamw));
  library.impl("lamb_direction", TORCH_FN(find_direction));
  library.impl("sgd", TORCH_FN(fused_sgd));
}

}  // namespace diptych::ops::cpu
