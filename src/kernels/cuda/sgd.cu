#include "kernels/cuda/common.h"

namespace diptych::kernels::cuda {
namespace {

constexpr int kThreads = 256;

template <class Rounded>
__global__ void descend(Sgd args) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kPack;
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

void sgd(const Sgd& args, void* stream) {
  with_type(args.rounded_type, [&](auto value) {
    launch(descend<decltype(value)>, dim3(divide_up(args.count / kPack, kThreads)), kThreads, stream, args);
  });
}

}  // namespace diptych::kernels::cuda
