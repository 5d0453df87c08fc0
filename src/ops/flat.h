#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// The optimizers' operators walk through all their tensors in step. Those that are undefined are let through.
inline void check_laid_out_alike(const char* name, std::initializer_list<at::Tensor> tensors) {
  const at::IntArrayRef shape = tensors.begin()->sizes();
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(!tensor.defined() || (tensor.is_contiguous() && tensor.sizes() == shape), name,
                " expects contiguous tensors of ", shape, ", and got ", tensor.sizes());
  }
}

}  // namespace diptych::ops
