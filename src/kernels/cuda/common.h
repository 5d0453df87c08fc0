#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <stdexcept>
#include <string>

#include "kernels/cuda/launches.h"

// The kernels use only as much of CUDA as tests/cuda/host plays on a CPU.
namespace diptych::kernels::cuda {

constexpr int kWarp = 32;

__host__ __device__ constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }

template <class T>
struct alignas(kAlignment) Pack {
  T values[kPack];
};

struct Floats {
  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
  float values[kPack];
};

template <class T>
__device__ Floats load(const void* array, int64_t first) {
  const Pack<T> pack = *reinterpret_cast<const Pack<T>*>(static_cast<const T*>(array) + first);
  Floats floats;
  for (int i = 0; i < kPack; ++i) floats[i] = static_cast<float>(pack.values[i]);
  return floats;
}

template <class T>
__device__ void store(void* array, int64_t first, const Floats& floats) {
  Pack<T> pack;
  for (int i = 0; i < kPack; ++i) pack.values[i] = static_cast<T>(floats[i]);
  // Left to itself, the compiler splits some of these stores into single values.
  uint4 words[sizeof(pack) / sizeof(uint4)];
  memcpy(words, &pack, sizeof(pack));
  auto* out = reinterpret_cast<uint4*>(static_cast<T*>(array) + first);
  for (const uint4& word : words) __stwb(out++, word);
}

// Calls `work` with a value of that type.
template <class Work>
void with_type(Type type, const Work& work) {
  if (type == Type::kFloat32) work(float{});
  if (type == Type::kBFloat16) work(__nv_bfloat16{});
  if (type == Type::kFloat16) work(__half{});
}

template <class Args>
void launch(void (*kernel)(Args), dim3 blocks, int64_t threads, void* stream, const Args& args) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(stream);
  const cudaError_t error = cudaLaunchKernelEx(&config, kernel, args);
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("cannot start a kernel: ") + cudaGetErrorString(error));
}

constexpr int kPacksPerBlock = 256;

// Starts a thread for each pack of `args.count` values. `own_pack` gives it the index of its first value.
template <class Args>
void launch_on_packs(void (*kernel)(Args), const Args& args, void* stream) {
  launch(kernel, dim3(divide_up(args.count / kPack, kPacksPerBlock)), kPacksPerBlock, stream, args);
}

__device__ inline int64_t own_pack() { return (int64_t{blockIdx.x} * kPacksPerBlock + threadIdx.x) * kPack; }

}  // namespace diptych::kernels::cuda
