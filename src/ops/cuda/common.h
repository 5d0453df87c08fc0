#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "device/cuda/context.h"
#include "kernels/cuda/launches.h"

// The CUDA operators hand what fits to kernels/cuda or to LibTorch's own kernels. The rest takes the plain form.
namespace diptych::ops::cuda {

namespace gpu = kernels::cuda;

inline bool is_half(at::ScalarType type) { return type == at::kBFloat16 || type == at::kHalf; }
inline bool has_kernels(at::ScalarType type) { return type == at::kFloat || is_half(type); }

inline gpu::Type kernel_type(at::ScalarType type) {
  return type == at::kFloat ? gpu::Type::kFloat32 : type == at::kHalf ? gpu::Type::kFloat16 : gpu::Type::kBFloat16;
}

inline bool is_aligned(const at::Tensor& x) {
  return reinterpret_cast<uintptr_t>(x.const_data_ptr()) % gpu::kAlignment == 0;
}

// Whether a kernel can take its rows in packs. A tensor that is absent does no harm.
inline bool is_packed(const std::optional<at::Tensor>& x) {
  return !x || (has_kernels(x->scalar_type()) && x->numel() > 0 && x->is_contiguous() && is_aligned(*x) &&
                x->size(-1) % gpu::kPack == 0);
}

inline bool is_packed_float(const std::optional<at::Tensor>& x) {
  return is_packed(x) && (!x || x->scalar_type() == at::kFloat);
}

template <class... Tensors>
bool are_packed_floats(const Tensors&... tensors) {
  return (is_packed_float(tensors) && ...);
}

// Both are null for a tensor that is absent.
inline void* values(const std::optional<at::Tensor>& x) { return x && x->defined() ? x->data_ptr() : nullptr; }
inline float* floats(const std::optional<at::Tensor>& x) { return static_cast<float*>(values(x)); }

// Queues a kernel on the current stream of the device that holds `x`.
template <class Args>
void launch(void (&kernel)(const Args&, void*), const at::Tensor& x, const std::type_identity_t<Args>& args) {
  const c10::DeviceGuard current(x.device());
  kernel(args, diptych::cuda::current_stream(x.device()));
}

}  // namespace diptych::ops::cuda
