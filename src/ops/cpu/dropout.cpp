#include "ops/dropout.h"

#include "kernels/dropout.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

at::Tensor fused_dropout(const at::Tensor& x, const at::Tensor& keys, int64_t salt, int64_t threshold, double scale) {
  if (!is_dense(x)) return plain::dropout(x, keys, salt, threshold, scale);
  at::Tensor y = x.new_empty(x.sizes());
  const int64_t width = x.size(1);
  at::parallel_for(0, x.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    while (first < end) {
      const int64_t count = std::min(end - first, width - first % width);
      kernels::dropout({.count = count,
                        .first = static_cast<uint32_t>(keys.const_data_ptr<int64_t>()[first / width] + first % width),
                        .salt = static_cast<uint32_t>(salt),
                        .threshold = static_cast<uint32_t>(threshold),
                        .scale = static_cast<float>(scale),
                        .x = input_from(x, 0, first),
                        .y = output_from(y, 0, first)});
      first += count;
    }
  });
  return y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) { library.impl("dropout", TORCH_FN(fused_dropout)); }

}  // namespace diptych::ops::cpu
