#include "image/resize.h"

#include <algorithm>
#include <cmath>

namespace diptych {
namespace {

double filter_weight(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (filter == Filter::kBilinear) return std::max(0.0, 1 - x);
  constexpr double kA = -0.5;  // Keys' cubic.
  if (x < 1) return ((kA + 2) * x - (kA + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * kA : 0;
}

Taps nearest_taps(const Axis& axis) {
  Taps taps{.stride = 1};
  double centre = axis.scale() / 2;  // Stepped, not multiplied: Pillow's rounding decides which pixel a tie picks.
  for (int i = 0; i < axis.first + axis.count; ++i, centre += axis.scale()) {
    if (i < axis.first) continue;
    taps.spans.push_back({.first = std::min(static_cast<int>(centre), axis.in - 1), .count = 1});
    taps.weights.push_back(1 << Taps::kFractionBits);
  }
  return taps;
}

Image resize_opaque(const Image& image, const Rect& source, Size size, const Rect& window, Filter filter) {
  Taps across = make_taps({source.width, size.width, window.left, window.width}, filter);
  Taps down = make_taps({source.height, size.height, window.top, window.height}, filter);
  const Rect needed{source.left + across.begin(), source.top + down.begin(), across.end() - across.begin(),
                    down.end() - down.begin()};
  across.start_at_zero();
  down.start_at_zero();
  // Each pass rounds to 8 bits, so their order shows in the result. Pillow shrinks very tall images in height first.
  if (source.height > int64_t{100} * source.width && size.height < source.height) {
    const Image strip = convolve_columns(image, needed, down);
    return convolve_rows(strip, strip.bounds(), across);
  }
  const Image strip = convolve_rows(image, needed, across);
  return convolve_columns(strip, strip.bounds(), down);
}

}  // namespace

Taps make_taps(const Axis& axis, Filter filter) {
  if (filter == Filter::kNearest || (axis.in == axis.out && axis.scale() == 1)) return nearest_taps(axis);
  const double stretch = std::max(axis.scale(), 1.0);  // Shrinking widens the filter, which is the antialiasing.
  const double support = (filter == Filter::kBicubic ? 2 : 1) * stretch;
  Taps taps{.stride = 2 * static_cast<size_t>(std::ceil(support)) + 1};
  taps.weights.resize(taps.stride * axis.count);
  std::vector<double> weights(taps.stride);
  for (int i = 0; i < axis.count; ++i) {
    const double centre = (axis.first + i + 0.5 + axis.margin_before / axis.scale()) * axis.scale();
    const int first = std::max(0, static_cast<int>(std::floor(centre - support + 0.5)));
    const int count = std::min(axis.in, static_cast<int>(std::floor(centre + support + 0.5))) - first;
    taps.spans.push_back({.first = first, .count = count});
    double sum = 0;
    for (int k = 0; k < count; ++k) {
      weights[k] = filter_weight(filter, (first + k - centre + 0.5) * (1 / stretch));
      sum += weights[k];
    }
    for (int k = 0; k < count; ++k) {
      const double weight = weights[k] / sum * (1 << Taps::kFractionBits);
      taps.weights[i * taps.stride + k] = static_cast<int32_t>(weight + std::copysign(0.5, weight));
    }
  }
  return taps;
}

Image resize(const Image& image, const Rect& source, Size size, const Rect& window, Filter filter) {
  if (image.indexed) filter = Filter::kNearest;
  if (!image.has_alpha() || filter == Filter::kNearest || size == source.size()) {
    return resize_opaque(image, source, size, window, filter);
  }
  Image weighted = image;
  premultiply_alpha(weighted);
  Image resized = resize_opaque(weighted, source, size, window, filter);
  unpremultiply_alpha(resized);
  return resized;
}

}  // namespace diptych
