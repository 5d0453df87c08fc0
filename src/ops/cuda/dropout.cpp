#include "ops/dropout.h"

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

at::Tensor forward(const at::Tensor& x, const at::Tensor& keys, int64_t salt, int64_t threshold, double scale) {
  if (!x.is_contiguous() || !is_packed(x.view(-1)) || x.size(1) < gpu::kPack) {
    return plain::dropout(x, keys, salt, threshold, scale);
  }
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::dropout, x,
         {.count = x.numel(),
          .width = x.size(1),
          .salt = static_cast<uint32_t>(salt),
          .threshold = static_cast<uint32_t>(threshold),
          .scale = static_cast<float>(scale),
          .type = kernel_type(x.scalar_type()),
          .keys = keys.const_data_ptr<int64_t>(),
          .x = values(x),
          .y = values(y)});
  return y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) { library.impl("dropout", TORCH_FN(forward)); }

}  // namespace diptych::ops::cuda
