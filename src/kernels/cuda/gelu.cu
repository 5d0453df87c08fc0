#include "kernels/cuda/common.h"

// A thread keeps to one pack of columns, with its bias and its part of dbias in registers, and goes down the rows.
namespace diptych::kernels::cuda {
namespace {

constexpr int kThreads = 128;  // 1024 columns, which divides the usual widths.
constexpr float kQuickSteepness = 1.702F;
constexpr float kInverseSqrt2 = 0.70710678F;
constexpr float kInverseSqrt2Pi = 0.39894228F;

// GELU(z) = z * gate(z)
template <bool kQuick>
__device__ float gate(float z) {
  return kQuick ? 1 / (1 + expf(-kQuickSteepness * z)) : 0.5F + 0.5F * erff(kInverseSqrt2 * z);
}

template <bool kQuick>
__device__ float derivative(float z) {
  const float open = gate<kQuick>(z);
  return open + z * (kQuick ? kQuickSteepness * open * (1 - open) : kInverseSqrt2Pi * expf(-0.5F * z * z));
}

__device__ int64_t own_column() { return (int64_t{blockIdx.y} * kThreads + threadIdx.x) * kPack; }

template <class T, bool kQuick>
__global__ void forward(BiasGelu args) {
  const int64_t column = own_column();
  if (column >= args.width) return;
  const Floats bias = load<float>(args.bias, column);
  for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
    Floats x = load<T>(args.x, row * args.width + column);
    for (int i = 0; i < kPack; ++i) x[i] = (x[i] + bias[i]) * gate<kQuick>(x[i] + bias[i]);
    store<T>(args.out, row * args.width + column, x);
  }
}

template <class T, bool kQuick>
__global__ void backward(BiasGelu args) {
  const int64_t column = own_column();
  if (column >= args.width) return;
  const Floats bias = load<float>(args.bias, column);
  Floats dbias{};
  for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
    const Floats x = load<T>(args.x, row * args.width + column);
    Floats grad = load<T>(args.dy, row * args.width + column);
    for (int i = 0; i < kPack; ++i) {
      grad[i] *= derivative<kQuick>(x[i] + bias[i]);
      dbias[i] += grad[i];
    }
    store<T>(args.out, row * args.width + column, grad);
  }
  store<float>(args.parts, blockIdx.x * args.width + column, dbias);
}

dim3 blocks_for(const BiasGelu& args) { return dim3(parts_for(args.rows), divide_up(args.width / kPack, kThreads)); }

}  // namespace

void bias_gelu(const BiasGelu& args, void* stream) {
  with_type(args.type, [&](auto value) {
    using T = decltype(value);
    launch(args.quick ? forward<T, true> : forward<T, false>, blocks_for(args), kThreads, stream, args);
  });
}

void bias_gelu_backward(const BiasGelu& args, void* stream) {
  with_type(args.type, [&](auto value) {
    using T = decltype(value);
    launch(args.quick ? backward<T, true> : backward<T, false>, blocks_for(args), kThreads, stream, args);
  });
}

}  // namespace diptych::kernels::cuda
