#pragma once

#include <array>
#include <memory>

#include "base/random.h"
#include "image/preprocess.h"
#include "image/resize.h"

namespace diptych {

class Policy;

// What an erased box is filled with, after normalisation: zeros, one normal draw for each channel, or one for each
// value.
enum class EraseMode : uint8_t { kConstant, kColor, kPixel };
inline constexpr Names<EraseMode, 3> kEraseModeNames{
    {{"const", EraseMode::kConstant}, {"rand", EraseMode::kColor}, {"pixel", EraseMode::kPixel}}};

// A box of an image and its new values, [height, width, 3]. They are on the scale of bytes, but need not fit in one.
struct Erasure {
  Rect box;
  std::vector<float> values;
};

// The training transforms of open_clip and timm: a random resized crop, then whichever of the rest are asked for.
struct AugmentConfig {
  std::array<double, 2> scale{0.9, 1.0};          // The crop's share of the area.
  std::array<double, 2> ratio{3.0 / 4, 4.0 / 3};  // Its width over its height.
  std::array<double, 4> color_jitter{};           // Brightness, contrast, saturation, hue.
  double color_jitter_prob = 0;
  double gray_scale_prob = 0;
  bool use_model_interpolation = false;  // Only timm's transform does; open_clip's own is always bicubic.
  double flip_prob = 0;
  std::shared_ptr<const Policy> policy;  // AutoAugment or RandAugment. May be null.
  double erase_prob = 0;
  int64_t erase_count = 1;
  EraseMode erase_mode = EraseMode::kPixel;

  bool retouches() const { return policy || color_jitter_prob > 0 || gray_scale_prob > 0; }

  // A crop of the whole area is the whole image or its centre, give or take a line of pixels.
  bool is_random() const { return scale[0] < 1 || retouches() || flip_prob > 0 || erase_prob > 0; }
};

// Swaps left and right.
void mirror(Image& rgb);

// torchvision's RandomResizedCrop: ten tries at a random box, then the largest centred one.
Rect random_crop(Size image, const AugmentConfig& config, Random& random);

// The first half of `augment`: which pixels are taken, and how.
struct Framing {
  Rect crop;
  Filter filter = Filter::kBicubic;
  bool mirrored = false;
};
Framing draw_framing(Size image, const PreprocessConfig& model, const AugmentConfig& config, Random& random);

// The second half, on an image of the model's size: the policy or the colour jitter, then grey.
void retouch(Image& rgb, const PreprocessConfig& model, const AugmentConfig& config, Random& random);

// With Pillow's pixels, to the bit.
Image augment(const Image& image, const PreprocessConfig& model, const AugmentConfig& config, Random& random);

// The same at the size of `at_own_shape`, with the model's filter. The crop has the image's own aspect ratio.
Image augment_at_own_shape(const Image& image, const PreprocessConfig& model, AugmentConfig config, Random& random);

// timm's RandomErasing, for one image of the model's size. Later boxes lie over earlier ones.
std::vector<Erasure> random_erasures(const PreprocessConfig& model, const AugmentConfig& config, Random& random);

}  // namespace diptych
