#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// Flat tensors of one length.
struct SgdTensors {
  at::Tensor weight, grad;
  at::Tensor velocity;  // PyTorch's momentum buffer, which starts as zeros. If undefined, there is no momentum.
  at::Tensor rounded;   // If defined, it gets a copy of the new weights, in its own type.
};

struct SgdSettings {
  double lr, momentum, weight_decay;
  at::Tensor grad_scale;  // A scalar on the device that multiplies the gradient. Unless it is finite, nothing changes.
};

// One step of `torch.optim.SGD`, in place.
void sgd(const SgdTensors& tensors, const SgdSettings& settings);

namespace plain {

void sgd(const at::Tensor& weight, const at::Tensor& grad, const std::optional<at::Tensor>& velocity,
         const std::optional<at::Tensor>& rounded, double lr, double momentum, double weight_decay,
         const at::Tensor& grad_scale);

}  // namespace plain
}  // namespace diptych::ops
