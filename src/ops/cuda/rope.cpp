#include "ops/rope.h"

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

at::Tensor turn(const at::Tensor& x, const at::Tensor& angles, bool inverse) {
  if (!is_packed(x) || !is_packed_float(angles)) return plain::rope(x, angles, inverse);
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::rope, x,
         {.count = x.numel(),
          .width = x.size(1),
          .places = angles.size(0),
          .head_width = angles.size(1),
          .inverse = inverse,
          .type = kernel_type(x.scalar_type()),
          .angles = floats(angles),
          .x = values(x),
          .y = values(y)});
  return y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) { library.impl("rope", TORCH_FN(turn)); }

}  // namespace diptych::ops::cuda
