#include "kernels/cuda/common.h"

// The optimizers' arithmetic, with a thread for each pack.
namespace diptych::kernels::cuda {
namespace {

enum class Form : uint8_t { kAdamW, kAdam, kLambDirection };

template <Form kForm, class Rounded>
__global__ void update(AdamW args) {
  const int64_t first = own_pack();
  const float grad_scale = *args.grad_scale;
  if (first >= args.count || !isfinite(grad_scale)) return;
  // 1 - beta^step, in a form that keeps its digits when beta is near 1.
  const auto step = static_cast<float>(*args.step);
  const float step_size = args.lr / -expm1f(step * args.log_beta1);
  const float inverse_correction = 1 / sqrtf(-expm1f(step * args.log_beta2));

  Floats grad = load<float>(args.grad, first);
  Floats weight = load<float>(args.weight, first);
  Floats exp_avg = load<float>(args.exp_avg, first);
  Floats exp_avg_sq = load<float>(args.exp_avg_sq, first);
  for (int i = 0; i < kPack; ++i) {
    float g = grad[i] * grad_scale;
    if (kForm == Form::kAdam) g += args.weight_decay * weight[i];
    exp_avg[i] += args.one_minus_beta1 * (g - exp_avg[i]);
    exp_avg_sq[i] = args.beta2 * exp_avg_sq[i] + args.one_minus_beta2 * g * g;
    const float spread = sqrtf(exp_avg_sq[i]) * inverse_correction + args.eps;
    const float change = step_size * exp_avg[i] / spread;
    if (kForm == Form::kAdamW) weight[i] = weight[i] * args.shrink - change;
    if (kForm == Form::kAdam) weight[i] -= change;
    if (kForm == Form::kLambDirection) grad[i] = change + args.weight_decay * weight[i];
  }
  store<float>(args.exp_avg, first, exp_avg);
  store<float>(args.exp_avg_sq, first, exp_avg_sq);
  if (kForm == Form::kLambDirection) return store<float>(args.grad, first, grad);
  store<float>(args.weight, first, weight);
  if (args.rounded != nullptr) store<Rounded>(args.rounded, first, weight);
}

template <class Rounded>
__global__ void descend(Sgd args) {
  const int64_t first = own_pack();
  const float grad_scale = *args.grad_scale;
  if (first >= args.count || !isfinite(grad_scale)) return;

  Floats step = load<float>(args.grad, first);
  Floats weight = load<float>(args.weight, first);
  for (int i = 0; i < kPack; ++i) step[i] = step[i] * grad_scale + args.weight_decay * weight[i];
  if (args.velocity != nullptr) {
    const Floats velocity = load<float>(args.velocity, first);
    for (int i = 0; i < kPack; ++i) step[i] += args.momentum * velocity[i];
    store<float>(args.velocity, first, step);
  }
  for (int i = 0; i < kPack; ++i) weight[i] -= args.lr * step[i];
  store<float>(args.weight, first, weight);
  if (args.rounded != nullptr) store<Rounded>(args.rounded, first, weight);
}

}  // namespace

void adamw(const AdamW& args, void* stream) {
  with_type(args.rounded_type,
            [&](auto value) { launch_on_packs(update<Form::kAdamW, decltype(value)>, args, stream); });
}

void adam(const AdamW& args, void* stream) {
  with_type(args.rounded_type,
            [&](auto value) { launch_on_packs(update<Form::kAdam, decltype(value)>, args, stream); });
}

void lamb_direction(const AdamW& args, void* stream) {
  launch_on_packs(update<Form::kLambDirection, float>, args, stream);
}

void sgd(const Sgd& args, void* stream) {
  with_type(args.rounded_type, [&](auto value) { launch_on_packs(descend<decltype(value)>, args, stream); });
}

}  // namespace diptych::kernels::cuda
