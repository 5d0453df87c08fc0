#include "kernels/cuda/common.h"

namespace diptych::kernels::cuda {
namespace {

constexpr int kThreads = 256;

template <class T>
__global__ void turn(Rope args) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kPack;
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

}  // namespace

void rope(const Rope& args, void* stream) {
  with_type(args.type, [&](auto value) {
    launch(turn<decltype(value)>, dim3(divide_up(args.count / kPack, kThreads)), kThreads, stream, args);
  });
}

}  // namespace diptych::kernels::cuda
