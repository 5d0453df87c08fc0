#include "kernels/cuda/common.h"
#include "kernels/dropout.h"

// SwiGLU, RoPE and dropout, with a thread for each pack.
namespace diptych::kernels::cuda {
namespace {

template <class T, bool kBackward>
__global__ void apply_gate(SwiGlu args) {
  const int64_t first = own_pack();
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
void start_gate(const SwiGlu& args, void* stream) {
  with_type(args.type, [&](auto value) { launch_on_packs(apply_gate<decltype(value), kBackward>, args, stream); });
}

template <class T>
__global__ void turn(Rope args) {
  const int64_t first = own_pack();
  if (first >= args.count) return;
  const int64_t place = first / args.width % args.places;
  const Floats x = load<T>(args.x, first),
               angles = load<float>(args.angles, place * args.head_width + first % args.head_width);
  Floats y;
  for (int i = 0; i < kPack; i += 2) {
    const float cosine = angles[i], sine = args.inverse ? -angles[i + 1] : angles[i + 1];
    y[i] = x[i] * cosine - x[i + 1] * sine;
    y[i + 1] = x[i + 1] * cosine + x[i] * sine;
  }
  store<T>(args.y, first, y);
}

__device__ uint32_t hash(uint32_t word) {
  word = (word ^ (word >> 16)) * kDropoutFactor1;
  word = (word ^ (word >> 15)) * kDropoutFactor2;
  return word ^ (word >> 15);
}

// A pack may run from one sample into the next.
template <class T>
__global__ void drop(Dropout args) {
  const int64_t first = own_pack();
  if (first >= args.count) return;
  Floats x = load<T>(args.x, first);
  const int64_t sample = first / args.width;
  const int64_t place = first % args.width;
  const int64_t left = args.width - place;
  const int64_t own = args.keys[sample] + place;
  const int64_t next = left < kPack ? args.keys[sample + 1] - left : 0;
  for (int i = 0; i < kPack; ++i) {
    const bool kept = hash(static_cast<uint32_t>((i < left ? own : next) + i) ^ args.salt) >= args.threshold;
    x[i] = kept ? x[i] * args.scale : 0;
  }
  store<T>(args.y, first, x);
}

}  // namespace

void swiglu(const SwiGlu& args, void* stream) { start_gate<false>(args, stream); }
void swiglu_backward(const SwiGlu& args, void* stream) { start_gate<true>(args, stream); }

void rope(const Rope& args, void* stream) {
  with_type(args.type, [&](auto value) { launch_on_packs(turn<decltype(value)>, args, stream); });
}

void dropout(const Dropout& args, void* stream) {
  with_type(args.type, [&](auto value) { launch_on_packs(drop<decltype(value)>, args, stream); });
}

}  // namespace diptych::kernels::cuda
