#pragma once

// As much of CUDA as src/kernels/cuda uses, so that its source compiles for a CPU. player.cpp runs the threads.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
#include <cmath>
#include <cstdint>
#include <functional>

#define __host__
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static  // Blocks run one at a time.

using std::isfinite;

struct dim3 {
  dim3(unsigned x = 1, unsigned y = 1) : x(x), y(y) {}
  unsigned x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
float __shfl_xor_sync(unsigned lanes, float value, int distance);
inline void __stwb(uint4* address, uint4 value) { *address = value; }

using cudaStream_t = void*;
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace diptych::testing {

// Runs `kernel` on every thread of every block, before it returns.
cudaError_t play(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);
extern int64_t kernels_played;

}  // namespace diptych::testing

template <class Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args), const Args& args) {
  return diptych::testing::play(*config, [&] { kernel(args); });
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
