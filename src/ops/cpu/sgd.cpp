#include "ops/sgd.h"

#include <cmath>

#include "kernels/updates.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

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

TORCH_LIBRARY_IMPL(diptych, CPU, library) { library.impl("sgd", TORCH_FN(fused_sgd)); }

}  // namespace diptych::ops::cpu
