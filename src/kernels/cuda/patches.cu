#include "kernels/cuda/common.h"

namespace diptych::kernels::cuda {
namespace {

constexpr int kThreads = 256;

struct alignas(kAlignment) Bytes {
  uint8_t values[kAlignment];
};

// Where a value of a strip's output lies in its patch. `next` goes through them in order without dividing.
struct Place {
  __device__ Place(int index, int side)
      : x(index % side), y(index / side % side), channel(index / (side * side) % 3), patch(index / (3 * side * side)) {}

  __device__ void next(int side) {
    if (++x < side) return;
    x = 0;
    if (++y < side) return;
    y = 0;
    if (++channel < 3) return;
    channel = 0;
    ++patch;
  }

  int x, y, channel, patch;
};

// Indexing an argument by a variable would copy it to local memory.
__device__ float of_channel(const float (&values)[3], int channel) {
  return channel == 0 ? values[0] : channel == 1 ? values[1] : values[2];
}

// A block takes one strip, which is contiguous both as pixels and as patches, and reorders it in shared memory.
template <class T>
__global__ void convert(ToPatches args) {
  __shared__ Bytes strip[kMostStripBytes / kAlignment];
  const int side = args.patch;
  const int64_t image = blockIdx.x / (args.height / side);
  const int64_t top = int64_t{blockIdx.x} % (args.height / side) * side;
  const auto* pixels = reinterpret_cast<const Bytes*>(args.pixels + (image * args.height + top) * args.width * 3);
  for (int i = threadIdx.x; i < side * args.width * 3 / kAlignment; i += kThreads) strip[i] = pixels[i];
  __syncthreads();

  const auto* bytes = reinterpret_cast<const uint8_t*>(strip);
  const int count = args.width / side * 3 * side * side;
  for (int first = threadIdx.x * kPack; first < count; first += kThreads * kPack) {
    Place at(first, side);
    Floats values;
    for (int i = 0; i < kPack; ++i, at.next(side)) {
      const float level = bytes[(at.y * args.width + at.patch * side + at.x) * 3 + at.channel];
      values[i] = level * of_channel(args.scale, at.channel) + of_channel(args.shift, at.channel);
    }
    store<T>(args.patches, int64_t{blockIdx.x} * count + first, values);
  }
}

}  // namespace

void to_patches(const ToPatches& args, void* stream) {
  with_type(args.type, [&](auto value) {
    launch(convert<decltype(value)>, dim3(args.images * (args.height / args.patch)), kThreads, stream, args);
  });
}

}  // namespace diptych::kernels::cuda
