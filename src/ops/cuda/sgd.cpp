#include "ops/sgd.h"

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

void update(const at::Tensor& weight, const at::Tensor& grad, const std::optional<at::Tensor>& velocity,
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

TORCH_LIBRARY_IMPL(diptych, CUDA, library) { library.impl("sgd", TORCH_FN(update)); }

}  // namespace diptych::ops::cuda
