#include "ops/rope.h"

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

at::Tensor turn(const at::Tensor& x, const at::Tensor& angles, bool inverse) {
  if (!is_dense(x) || !is_dense_float(angles)) return plain::rope(x, angles, inverse);
  at::Tensor y = x.new_empty(x.sizes());
  at::parallel_for(0, x.size(0), grain_for(x.size(1)), [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      kernels::rope({.width = x.size(1),
                     .head_width = angles.size(1),
                     .inverse = inverse,
                     .angles = row(angles, i % angles.size(0)),
                     .x = input_from(x, i),
                     .y = output_from(y, i)});
    }
  });
  return y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) { library.impl("rope", TORCH_FN(turn)); }

}  // namespace diptych::ops::cpu
