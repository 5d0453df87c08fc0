#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// Flat tensors of one length.
struct AdamWTensors {
  at::Tensor weight, grad, exp_avg, exp_avg_sq;
  at::Tensor rounded;  // If defined, it gets a copy of the new weights, in its own type.
};

// The two scalars are on the device, so that the host need not wait to learn whether a step is taken.
struct AdamWSettings {
  double lr, beta1, beta2, eps, weight_decay;
  at::Tensor step;  // int64, from 1.
  at::Tensor
      grad_scale;  // Multiplies the gradient, for clipping and loss scaling. Unless it is finite, nothing changes.
  bool decoupled = true;  // If not, the decay is added to the gradient, as in `torch.optim.Adam`.
};

// One step of `torch.optim.AdamW`, in place.
void adamw(const AdamWTensors& tensors, const AdamWSettings& settings);

// The first half of a step of LAMB. Updates the moments, and overwrites the gradient with Adam's direction plus the
// decay times the weight; with anything, if the step is skipped. The rate, `decoupled` and `rounded` play no part.
void lamb_direction(const AdamWTensors& tensors, const AdamWSettings& settings);

namespace plain {

void adamw(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg, const at::Tensor& exp_avg_sq,
           const std::optional<at::Tensor>& rounded, double lr, double beta1, double beta2, double eps,
           double weight_decay, bool decoupled, const at::Tensor& step, const at::Tensor& grad_scale);
void lamb_direction(const at::Tensor& weight, const at::Tensor& grad, const at::Tensor& exp_avg,
                    const at::Tensor& exp_avg_sq, double beta1, double beta2, double eps, double weight_decay,
                    const at::Tensor& step, const at::Tensor& grad_scale);

}  // namespace plain
}  // namespace diptych::ops
