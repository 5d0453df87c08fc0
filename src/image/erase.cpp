#include <algorithm>
#include <cmath>

#include "image/augment.h"
#include "image/draws.h"

namespace diptych {
namespace {

constexpr std::array kShareOfArea{0.02, 1.0 / 3};  // Of all an image's boxes together.
constexpr double kLeastAspect = 0.3;

// Empty if none of ten tries fits.
Rect random_box(Size image, uint64_t boxes, Random& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = random.uniform(kShareOfArea[0], kShareOfArea[1]) * image.width * image.height / boxes;
    const double aspect = std::exp(random.uniform(std::log(kLeastAspect), -std::log(kLeastAspect)));
    const auto height = static_cast<int>(std::nearbyint(std::sqrt(area * aspect)));
    const auto width = static_cast<int>(std::nearbyint(std::sqrt(area / aspect)));
    if (width >= image.width || height >= image.height) continue;
    const auto top = static_cast<int>(random.below(image.height - height + 1));
    const auto left = static_cast<int>(random.below(image.width - width + 1));
    return {left, top, width, height};
  }
  return {};
}

// [pixels, 3]
std::vector<float> random_values(size_t pixels, const PreprocessConfig& model, EraseMode mode, Random& random) {
  std::vector<float> values(3 * pixels + 1);  // Draws come in pairs.
  const size_t distinct = mode == EraseMode::kPixel ? 3 * pixels : 3;
  for (size_t i = 0; i < distinct && mode != EraseMode::kConstant; i += 2) {
    std::ranges::copy(normal_pair(random), &values[i]);
  }
  values.pop_back();
  for (size_t c = 0; c < 3; ++c) {
    const double mean = 255 * model.mean[c];
    const double deviation = 255 * model.std[c];
    for (size_t i = c; i < distinct; i += 3) values[i] = static_cast<float>(mean + deviation * values[i]);
  }
  for (size_t i = distinct; i < values.size(); ++i) values[i] = values[i - 3];
  return values;
}

}  // namespace

std::vector<Erasure> random_erasures(const PreprocessConfig& model, const AugmentConfig& config, Random& random) {
  std::vector<Erasure> erasures;
  if (random.uniform() >= config.erase_prob) return erasures;
  const uint64_t boxes = 1 + random.below(config.erase_count);
  for (uint64_t i = 0; i < boxes; ++i) {
    const Rect box = random_box(model.size, boxes, random);
    const size_t pixels = static_cast<size_t>(box.width) * box.height;
    if (pixels > 0) erasures.push_back({box, random_values(pixels, model, config.erase_mode, random)});
  }
  return erasures;
}

}  // namespace diptych
