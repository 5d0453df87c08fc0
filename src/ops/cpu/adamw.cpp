#include "ops/adamw.h"

#include <cmath>

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

void update(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq,
            const std::optional<at::Tensor>& rounded, double lr, double beta1, double beta2, double eps,
            double weight_decay, const at::Tensor& step, const at::Tensor& grad_scale) {
  if (!are_dense_floats(weight, grad, exp_avg, exp_avg_sq)) {
    plain::adamw(weight, grad, exp_avg, exp_avg_sq, rounded, lr, beta1, beta2, eps, weight_decay, step, grad_scale);
    return;
  }
  const auto scale = grad_scale.item<float>();
  const auto steps = step.item<double>();
  if (!std::isfinite(scale)) return;
  at::parallel_for(0, weight.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    kernels::adamw({.count = end - first,
                    .grad_scale = scale,
                    .shrink = static_cast<float>(1 - lr * weight_decay),
                    .one_minus_beta1 = static_cast<float>(1 - beta1),
                    .beta2 = static_cast<float>(beta2),
                    .one_minus_beta2 = static_cast<float>(1 - beta2),
                    .eps = static_cast<float>(eps),
                    .step_size = static_cast<float>(lr / (1 - std::pow(beta1, steps))),
                    .inverse_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, steps))),
                    .grad = grad.const_data_ptr<float>() + first,
                    .weight = weight.data_ptr<float>() + first,
                    .exp_avg = exp_avg.data_ptr<float>() + first,
                    .exp_avg_sq = exp_avg_sq.data_ptr<float>() + first});
  });
  if (rounded) rounded->copy_(weight);
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) { library.impl("adamw", TORCH_FN(update)); }

}  // namespace diptych::ops::cpu
