#include "kernels/cuda/common.h"
#include "kernels/dropout.h"

namespace diptych::kernels::cuda {
namespace {

constexpr int kThreads = 256;

__device__ uint32_t hash(uint32_t word) {
  word = (word ^ (word >> 16)) * kDropoutFactor1;
  word = (word ^ (word >> 15)) * kDropoutFactor2;
  return word ^ (word >> 15);
}

// A pack may run from one sample into the next.
template <class T>
__global__ void drop(Dropout args) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kPack;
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

void dropout(const Dropout& args, void* stream) {
  with_type(args.type, [&](auto value) {
    launch(drop<decltype(value)>, dim3(divide_up(args.count / kPack, kThreads)), kThreads, stream, args);
  });
}

}  // namespace diptych::kernels::cuda
