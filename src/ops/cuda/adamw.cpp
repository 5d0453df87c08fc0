#include "ops/adamw.h"

#include <cmath>

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

void update(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq,
            const std::optional<at::Tensor>& rounded, double lr, double beta1, double beta2, double eps,
            double weight_decay, const at::Tensor& step, const at::Tensor& grad_scale) {
  if (!are_packed_floats(weight, grad, exp_avg, exp_avg_sq) || !is_packed(rounded)) {
    plain::adamw(weight, grad, exp_avg, exp_avg_sq, rounded, lr, beta1, beta2, eps, weight_decay, step, grad_scale);
    return;
  }
  TORCH_CHECK(step.device() == weight.device() && grad_scale.device() == weight.device(),
              "adamw expects its scalars on ", weight.device());
  launch(gpu::adamw, weight,
         {.count = weight.numel(),
          .lr = static_cast<float>(lr),
          .shrink = static_cast<float>(1 - lr * weight_decay),
          .eps = static_cast<float>(eps),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .log_beta1 = static_cast<float>(std::log(beta1)),
          .log_beta2 = static_cast<float>(std::log(beta2)),
          .step = step.const_data_ptr<int64_t>(),
          .grad_scale = grad_scale.const_data_ptr<float>(),
          .grad = floats(grad),
          .weight = floats(weight),
          .exp_avg = floats(exp_avg),
          .exp_avg_sq = floats(exp_avg_sq),
          .rounded_type = kernel_type(rounded.value_or(weight).scalar_type()),
          .rounded = values(rounded)});
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) { library.impl("adamw", TORCH_FN(update)); }

}  // namespace diptych::ops::cuda
