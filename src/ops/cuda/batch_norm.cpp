#include "ops/batch_norm.h"

#include <ATen/ops/batch_norm_update_stats.h>
#include <torch/library.h>

namespace diptych::ops::cuda {
namespace {

// LibTorch's own kernel reads 16-bit rows as they are. It answers in the type of the running statistics.
std::tuple<at::Tensor, at::Tensor> moments(const at::Tensor& x) {
  const at::Tensor running = x.new_zeros({2, x.size(1)}, c10::promoteTypes(x.scalar_type(), at::kFloat));
  return at::batch_norm_update_stats(x, running[0], running[1], /*momentum=*/0);
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) { library.impl("channel_moments", TORCH_FN(moments)); }

}  // namespace diptych::ops::cuda
