#include "ops/to_patches.h"

#include "ops/dispatch.h"

namespace diptych::ops {

const Operator<plain::to_patches> to_patches_op("to_patches");

at::Tensor to_patches(const at::Tensor& pixels, int64_t patch, at::ArrayRef<double> mean, at::ArrayRef<double> std,
                      at::ScalarType type) {
  TORCH_CHECK(pixels.dim() == 4 && pixels.size(3) == 3, "to_patches expects [images, height, width, 3], and got ",
              pixels.sizes());
  TORCH_CHECK(patch > 0 && mean.size() == 3 && std.size() == 3, "to_patches expects a patch size and 3 channels");
  return to_patches_op(pixels, patch, mean, std, type);
}

at::Tensor plain::to_patches(const at::Tensor& pixels, int64_t patch, at::ArrayRef<double> mean,
                             at::ArrayRef<double> std, at::ScalarType type) {
  // [images, rows, columns, 3, patch, patch]
  at::Tensor patches = pixels.unfold(1, patch, patch).unfold(2, patch, patch).contiguous();
  if (!is_tracing) {
    patches = patches.to(c10::promoteTypes(type, at::kFloat)).div(255);
    for (int64_t c = 0; c < 3; ++c) patches.select(3, c).sub_(mean[c]).div_(std[c]);
  }
  return patches.reshape({-1, 3 * patch * patch}).to(type);
}

}  // namespace diptych::ops
