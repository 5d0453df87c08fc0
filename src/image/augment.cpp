#include "image/augment.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "image/color.h"
#include "image/draws.h"
#include "image/policy.h"

namespace diptych {
namespace {

int round_to_int(double value) { return static_cast<int>(std::nearbyint(std::min(value, 1e9))); }

void jitter_colors(Image& rgb, const std::array<double, 4>& strengths, Random& random) {
  constexpr std::array kAdjustments{adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue};
  for (const size_t i : random.permutation(kAdjustments.size())) {
    const double strength = strengths[i];
    if (strength == 0) continue;
    const double amount = kAdjustments[i] == adjust_hue ? random.uniform(-strength, strength)
                                                        : random.uniform(std::max(0.0, 1 - strength), 1 + strength);
    kAdjustments[i](rgb, static_cast<float>(amount));
  }
}

}  // namespace

void mirror(Image& rgb) {
  for (int y = 0; y < rgb.height; ++y) {
    for (uint8_t *left = rgb.at(0, y), *right = rgb.at(rgb.width - 1, y); left < right; left += 3, right -= 3) {
      std::array<uint8_t, 3> pixel{};
      std::memcpy(pixel.data(), left, 3);
      std::memcpy(left, right, 3);
      std::memcpy(right, pixel.data(), 3);
    }
  }
}

Rect random_crop(Size image, const AugmentConfig& config, Random& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = random.uniform(config.scale[0], config.scale[1]) * image.width * image.height;
    const double ratio = std::exp(random.uniform(std::log(config.ratio[0]), std::log(config.ratio[1])));
    const int width = round_to_int(std::sqrt(area * ratio));
    const int height = round_to_int(std::sqrt(area / ratio));
    if (width < 1 || width > image.width || height < 1 || height > image.height) continue;
    const auto top = static_cast<int>(random.below(image.height - height + 1));
    const auto left = static_cast<int>(random.below(image.width - width + 1));
    return {left, top, width, height};
  }
  const int width = std::clamp(round_to_int(image.height * config.ratio[1]), 1, image.width);
  const int height = std::clamp(round_to_int(image.width / config.ratio[0]), 1, image.height);
  return {(image.width - width) / 2, (image.height - height) / 2, width, height};
}

Framing draw_framing(Size image, const PreprocessConfig& model, const AugmentConfig& config, Random& random) {
  return {.crop = random_crop(image, config, random),
          .filter = config.use_model_interpolation ? choose_filter(model.interpolation, random) : Filter::kBicubic,
          // A flip that is off draws nothing: the checkpoints of runs without one resume on the numbers that follow.
          .mirrored = config.flip_prob > 0 && random.uniform() < config.flip_prob};
}

void retouch(Image& rgb, const PreprocessConfig& model, const AugmentConfig& config, Random& random) {
  if (config.policy) {
    for (const Edit& edit : config.policy->draw(model, random)) apply_edit(rgb, edit);
  } else if (random.uniform() < config.color_jitter_prob) {
    jitter_colors(rgb, config.color_jitter, random);
  }
  if (random.uniform() < config.gray_scale_prob) adjust_saturation(rgb, 0);
}

Image augment(const Image& image, const PreprocessConfig& model, const AugmentConfig& config, Random& random) {
  const auto [crop, filter, mirrored] = draw_framing(image.size(), model, config, random);
  Image rgb = to_rgb(resize(image, crop, model.size, {0, 0, model.size.width, model.size.height}, filter));
  if (mirrored) mirror(rgb);
  retouch(rgb, model, config, random);
  return rgb;
}

Image augment_at_own_shape(const Image& image, const PreprocessConfig& model, AugmentConfig config, Random& random) {
  config.ratio.fill(static_cast<double>(image.width) / image.height);
  config.use_model_interpolation = true;
  return augment(image, at_own_shape(model, image.size()), config, random);
}

}  // namespace diptych
