#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

struct AdamWSettings {
  double lr, beta1, beta2, eps, weight_decay;
  int64_t step;       // From 1.
  double grad_scale;  // Multiplies the gradient: clipping and loss scaling cost no pass of their own.
};

// One step of `torch.optim.AdamW`, in place, on flat tensors.
void adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq,
           const AdamWSettings& settings);

namespace plain {

void adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq,
           double lr, double beta1, double beta2, double eps, double weight_decay, int64_t step, double grad_scale);

}  // namespace plain
}  // namespace diptych::ops
