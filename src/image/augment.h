#pragma once

#include <array>

#include "base/random.h"
#include "image/preprocess.h"

namespace diptych {

// open_clip's training transform: a random resized crop, then perhaps colour jitter and greyscale.
struct AugmentConfig {
  std::array<double, 2> scale{0.9, 1.0};          // The crop's share of the area.
  std::array<double, 2> ratio{3.0 / 4, 4.0 / 3};  // Its width over its height.
  std::array<double, 4> color_jitter{};           // Brightness, contrast, saturation, hue.
  double color_jitter_prob = 0;
  double gray_scale_prob = 0;
  bool use_model_interpolation = false;  // Only timm's transform does; open_clip's own is always bicubic.
};

// torchvision's RandomResizedCrop: ten tries at a random box, then the largest centred one.
Rect random_crop(Size image, const AugmentConfig& config, Random& random);

Image augment(const Image& image, const PreprocessConfig& model, const AugmentConfig& config, Random& random);

}  // namespace diptych
