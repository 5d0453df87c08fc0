#include "ops/to_patches.h"

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

at::Tensor fused_to_patches(const at::Tensor& pixels, int64_t patch, at::ArrayRef<double> mean,
                            at::ArrayRef<double> std, at::ScalarType type) {
  const bool are_bytes = pixels.scalar_type() == at::kByte && pixels.is_contiguous();
  if (!is_stored_type(type) || !(are_bytes || are_dense_floats(pixels))) {
    return plain::to_patches(pixels, patch, mean, std, type);
  }
  const int64_t rows = pixels.size(1) / patch;
  const int64_t columns = pixels.size(2) / patch;
  kernels::PatchRow shared{.image_width = pixels.size(2), .patch = patch};
  for (size_t c = 0; c < 3; ++c) {
    shared.scale[c] = static_cast<float>(1 / (255 * std[c]));
    shared.shift[c] = static_cast<float>(-mean[c] / std[c]);
  }
  at::Tensor patches = pixels.new_empty({pixels.size(0) * rows * columns, 3 * patch * patch}, type);
  at::parallel_for(0, pixels.size(0) * rows, grain_for(columns * patches.size(1)), [&](int64_t first, int64_t end) {
    kernels::PatchRow strip = shared;
    for (int64_t i = first; i < end; ++i) {
      const int64_t start = (i / rows * pixels.size(1) + i % rows * patch) * pixels.size(2) * 3;
      if (are_bytes) {
        strip.pixels = pixels.const_data_ptr<uint8_t>() + start;
      } else {
        strip.pixels = pixels.const_data_ptr<float>() + start;
      }
      strip.patches = output_from(patches, i * columns);
      kernels::to_patches(strip);
    }
  });
  return patches;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) { library.impl("to_patches", TORCH_FN(fused_to_patches)); }

}  // namespace diptych::ops::cpu
