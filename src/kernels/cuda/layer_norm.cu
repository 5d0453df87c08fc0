#include "kernels/cuda/common.h"

// A block works on one row at a time, and each thread keeps one pack of it in registers, so nothing is read twice.
// Threads past the row's end hold zeros.
namespace diptych::kernels::cuda {
namespace {

constexpr int kMostThreads = kWidestNorm / kPack;

// One slot for each warp.
using Scratch = float[kMostThreads / kWarp];

// A sum over the block is `post`, a barrier, and `collect`. Its scratch is free again after the next barrier.
__device__ void post(float value, Scratch& scratch) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  if (threadIdx.x % kWarp == 0) scratch[threadIdx.x / kWarp] = value;
}

__device__ float collect(const Scratch& scratch) {
  float total = 0;
  for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) total += scratch[warp];
  return total;
}

template <class Branch, class Y>
__global__ void __launch_bounds__(kMostThreads) forward(AddLayerNorm args) {
  __shared__ Scratch sums, squares;
  const int64_t column = int64_t{threadIdx.x} * kPack;
  const int64_t first = blockIdx.x * args.width + column;
  const bool inside = column < args.width;

  Floats x{};
  if (inside) x = load<float>(args.x, first);
  if (inside && args.branch != nullptr) {
    const Floats branch = load<Branch>(args.branch, first);
    for (int i = 0; i < kPack; ++i) x[i] += branch[i];
    store<float>(args.sum, first, x);
  }
  float sum = 0;
  for (int i = 0; i < kPack; ++i) sum += x[i];
  post(sum, sums);
  __syncthreads();
  const float mean = collect(sums) / args.width;

  float square = 0;
  for (int i = 0; i < kPack; ++i) square += (x[i] - mean) * (x[i] - mean);
  post(inside ? square : 0, squares);
  __syncthreads();
  const float rstd = 1 / sqrtf(collect(squares) / args.width + args.eps);

  if (threadIdx.x == 0) {
    args.mean[blockIdx.x] = mean;
    args.rstd[blockIdx.x] = rstd;
  }
  if (!inside) return;
  const Floats gamma = load<float>(args.gamma, column), beta = load<float>(args.beta, column);
  for (int i = 0; i < kPack; ++i) x[i] = (x[i] - mean) * rstd * gamma[i] + beta[i];
  store<Y>(args.y, first, x);
}

// With n = (sum - mean) * rstd and g = dy * gamma: dx = rstd * (g - mean(g) - n * mean(g * n)) + dsum.
template <class Dy>
__global__ void __launch_bounds__(kMostThreads) backward(AddLayerNormBackward args) {
  __shared__ Scratch sums[2], products[2];  // Rows take turns, so one barrier for each is enough.
  const int64_t column = int64_t{threadIdx.x} * kPack;
  const bool inside = column < args.width;
  Floats dgamma{}, dbeta{};

  int turn = 0;
  for (int64_t row = blockIdx.x; row < args.rows; row += gridDim.x, turn ^= 1) {
    const int64_t first = row * args.width + column;
    const float mean = args.mean[row], rstd = args.rstd[row];
    Floats n{}, g{};
    float sum = 0, product = 0;
    if (inside) {
      n = load<float>(args.sum, first);
      g = load<Dy>(args.dy, first);
      const Floats gamma = load<float>(args.gamma, column);
      for (int i = 0; i < kPack; ++i) {
        n[i] = (n[i] - mean) * rstd;
        dgamma[i] += g[i] * n[i];
        dbeta[i] += g[i];
        g[i] *= gamma[i];
        sum += g[i];
        product += g[i] * n[i];
      }
    }
    post(sum, sums[turn]);
    post(product, products[turn]);
    __syncthreads();
    if (!inside) continue;
    Floats dx{};
    if (args.dsum != nullptr) dx = load<float>(args.dsum, first);
    const float mean_g = collect(sums[turn]) / args.width, mean_product = collect(products[turn]) / args.width;
    for (int i = 0; i < kPack; ++i) dx[i] += rstd * (g[i] - mean_g - n[i] * mean_product);
    store<float>(args.dx, first, dx);
  }
  if (!inside) return;
  store<float>(args.parts, 2 * args.width * blockIdx.x + column, dgamma);
  store<float>(args.parts, 2 * args.width * blockIdx.x + args.width + column, dbeta);
}

int64_t threads_for(int64_t width) { return divide_up(width / kPack, kWarp) * kWarp; }

}  // namespace

void add_layer_norm(const AddLayerNorm& args, void* stream) {
  with_type(args.branch_type, [&](auto branch) {
    using Branch = decltype(branch);
    with_type(args.y_type, [&](auto y) {
      launch(forward<Branch, decltype(y)>, dim3(args.rows), threads_for(args.width), stream, args);
    });
  });
}

void add_layer_norm_backward(const AddLayerNormBackward& args, void* stream) {
  with_type(args.dy_type, [&](auto dy) {
    launch(backward<decltype(dy)>, dim3(parts_for(args.rows)), threads_for(args.width), stream, args);
  });
}

}  // namespace diptych::kernels::cuda
