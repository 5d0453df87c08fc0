#include "kernels/cuda/common.h"

namespace diptych::kernels::cuda {
namespace {

constexpr int kThreads = 256;

template <class T, bool kBackward>
__global__ void apply_gate(SwiGlu args) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kPack;
  if (first >= args.count) return;
  const Floats gate = load<T>(args.gate, first), x = load<T>(args.x, first);
  Floats out = kBackward ? load<T>(args.dy, first) : x, dgate;
  for (int i = 0; i < kPack; ++i) {
    const float open = 1 / (1 + expf(-gate[i]));
    dgate[i] = out[i] * x[i] * (open + gate[i] * open * (1 - open));
    out[i] *= gate[i] * open;
  }
  store<T>(args.out, first, out);
  if (kBackward) store<T>(args.dgate, first, dgate);
}

template <bool kBackward>
void start(const SwiGlu& args, void* stream) {
  with_type(args.type, [&](auto value) {
    launch(apply_gate<decltype(value), kBackward>, dim3(divide_up(args.count / kPack, kThreads)), kThreads, stream,
           args);
  });
}

}  // namespace

void swiglu(const SwiGlu& args, void* stream) { start<false>(args, stream); }
void swiglu_backward(const SwiGlu& args, void* stream) { start<true>(args, stream); }

}  // namespace diptych::kernels::cuda
