#include "nn/parameter.h"

#include <ATen/core/grad_mode.h>

namespace diptych {

at::Tensor Parameter::tracked() {
  TORCH_CHECK(divided_in_ == nullptr, name_, " is divided among ranks, and autograd would keep all of it");
  if (is_trained()) return at::GradMode::is_enabled() ? leaf_ : value_;
  // A loaded value lies wherever its file has it, and on some processors MKL rounds differently by the address.
  constexpr uintptr_t kCacheLine = 64;
  if (!value_.is_cpu() || reinterpret_cast<uintptr_t>(value_.const_data_ptr()) % kCacheLine == 0) return value_;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (!aligned_copy_.defined()) aligned_copy_ = value_.clone();
  return aligned_copy_;
}

Gradient& Parameter::grad() const {
  TORCH_CHECK(is_trained(), name_, " is not trained, and has no gradient");
  return *grad_;
}

}  // namespace diptych
