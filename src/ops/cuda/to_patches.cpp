#include "ops/to_patches.h"

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

bool fits(const at::Tensor& pixels, int64_t patch) {
  const int64_t strip_bytes = patch * pixels.size(2) * 3;
  const int64_t strip_values = pixels.size(2) / patch * 3 * patch * patch;
  return pixels.scalar_type() == at::kByte && pixels.size(0) > 0 && pixels.size(1) >= patch && pixels.is_contiguous() &&
         is_aligned(pixels) && pixels.stride(0) % gpu::kAlignment == 0 && strip_bytes % gpu::kAlignment == 0 &&
         strip_bytes <= gpu::kMostStripBytes && strip_values % gpu::kPack == 0;
}

at::Tensor forward(const at::Tensor& pixels, int64_t patch, at::ArrayRef<double> mean, at::ArrayRef<double> std,
                   at::ScalarType type) {
  if (!has_kernels(type) || !fits(pixels, patch)) return plain::to_patches(pixels, patch, mean, std, type);
  const int64_t rows = pixels.size(0) * (pixels.size(1) / patch) * (pixels.size(2) / patch);
  at::Tensor patches = pixels.new_empty({rows, 3 * patch * patch}, type);
  gpu::ToPatches args{.images = pixels.size(0),
                      .height = static_cast<int>(pixels.size(1)),
                      .width = static_cast<int>(pixels.size(2)),
                      .patch = static_cast<int>(patch),
                      .type = kernel_type(type),
                      .pixels = pixels.const_data_ptr<uint8_t>(),
                      .patches = values(patches)};
  for (size_t c = 0; c < 3; ++c) {
    args.scale[c] = static_cast<float>(1 / (255 * std[c]));
    args.shift[c] = static_cast<float>(-mean[c] / std[c]);
  }
  launch(gpu::to_patches, pixels, args);
  return patches;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) { library.impl("to_patches", TORCH_FN(forward)); }

}  // namespace diptych::ops::cuda
