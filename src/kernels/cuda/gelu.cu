#include "kernels/cuda/common.h"

// A thread keeps to one pack of columns, with its bias and its part of dbias in registers, and goes down the rows.
namespace diptych::kernels::cuda {
namespace {

constexpr int kThreads = 128;  // 1024 columns, which divides the usual widths.
constexpr auto kQuick = static_cast<float>(kQuickSteepness);
constexpr auto kTanh = static_cast<float>(kTanhSteepness);
constexpr auto kCubic = static_cast<float>(kTanhCubic);
constexpr float kInverseSqrt2 = 0.70710678F;
constexpr float kInverseSqrt2Pi = 0.39894228F;

// GELU(z) = z * gate(z)
template <Gelu kForm>
__device__ float gate(float z) {
  if (kForm == Gelu::kRelu) return z > 0 ? 1.0F : 0.0F;
  if (kForm == Gelu::kExact) return 0.5F + 0.5F * erff(kInverseSqrt2 * z);
  return 1 / (1 + expf(kForm == Gelu::kQuick ? -kQuick * z : -kTanh * z * (1 + kCubic * z * z)));
}

template <Gelu kForm>
__device__ float derivative(float z) {
  const float open = gate<kForm>(z);
  if (kForm == Gelu::kRelu) return open;
  if (kForm == Gelu::kExact) return open + z * (kInverseSqrt2Pi * expf(-0.5F * z * z));
  const float steepness = kForm == Gelu::kQuick ? kQuick : kTanh * (1 + 3 * kCubic * z * z);
  return open + z * (steepness * open * (1 - open));
}

__device__ int64_t own_column() { return (int64_t{blockIdx.y} * kThreads + threadIdx.x) * kPack; }

template <class T, Gelu kForm>
__global__ void forward(BiasGelu args) {
  const int64_t column = own_column();
  if (column >= args.width) return;
  const Floats bias = load<float>(args.bias, column);
  for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
    Floats x = load<T>(args.x, row * args.width + column);
    for (int i = 0; i < kPack; ++i) x[i] = (x[i] + bias[i]) * gate<kForm>(x[i] + bias[i]);
    store<T>(args.out, row * args.width + column, x);
  }
}

template <class T, Gelu kForm>
__global__ void backward(BiasGelu args) {
  const int64_t column = own_column();
  if (column >= args.width) return;
  const Floats bias = load<float>(args.bias, column);
  Floats dbias{};
  for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x) {
    const Floats x = load<T>(args.x, row * args.width + column);
    Floats grad = load<T>(args.dy, row * args.width + column);
    for (int i = 0; i < kPack; ++i) {
      grad[i] *= derivative<kForm>(x[i] + bias[i]);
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
    void (*const forms[])(BiasGelu) = {forward<T, Gelu::kExact>, forward<T, Gelu::kQuick>, forward<T, Gelu::kTanh>,
                                       forward<T, Gelu::kRelu>};
    launch(forms[static_cast<int>(args.form)], blocks_for(args), kThreads, stream, args);
  });
}

void bias_gelu_backward(const BiasGelu& args, void* stream) {
  with_type(args.type, [&](auto value) {
    using T = decltype(value);
    void (*const forms[])(BiasGelu) = {backward<T, Gelu::kExact>, backward<T, Gelu::kQuick>, backward<T, Gelu::kTanh>,
                                       backward<T, Gelu::kRelu>};
    launch(forms[static_cast<int>(args.form)], blocks_for(args), kThreads, stream, args);
  });
}

}  // namespace diptych::kernels::cuda
