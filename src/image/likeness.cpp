#include "image/likeness.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "image/resize.h"

namespace diptych {
namespace {

// Of 1,000 pairs of copies, down to a quarter of each side or quality 30, 99% differ by under 24 levels in any place
// and by under a ninth of their contrast. Different pages of text with one layout differ by 35 levels somewhere.
constexpr int kMostLevelsApart = 28;
constexpr double kMostShareOfContrast = 0.2, kLevelsOfNoise = 1.5;

Image square_of(const Image& rgb, int side) {
  return resize(rgb, rgb.bounds(), {side, side}, {0, 0, side, side}, Filter::kBilinear);
}

double mean_level(std::span<const uint8_t> levels) {
  return std::accumulate(levels.begin(), levels.end(), 0.0) / static_cast<double>(levels.size());
}

double squares_about(double mean, std::span<const uint8_t> levels) {
  return std::transform_reduce(levels.begin(), levels.end(), 0.0, std::plus(),
                               [&](int level) { return (level - mean) * (level - mean); });
}

bool are_close(uint8_t a, uint8_t b) { return std::abs(a - b) <= kMostLevelsApart; }

}  // namespace

Likeness Likeness::of(const Image& rgb) {
  Likeness likeness{};
  const Image small = square_of(rgb, kGreySide);
  for (const uint8_t* pixel = small.pixels.data(); uint8_t& level : likeness.grey) {
    level = static_cast<uint8_t>((299 * pixel[0] + 587 * pixel[1] + 114 * pixel[2] + 500) / 1000);
    pixel += 3;
  }
  std::ranges::copy(square_of(small, kColourSide).pixels, likeness.colours.begin());
  return likeness;
}

auto Likeness::direction() const -> std::array<float, size_t{3} * kColourSide * kColourSide> {
  const double mean = mean_level(colours), length = std::max(1e-6, std::sqrt(squares_about(mean, colours)));
  decltype(direction()) values{};
  std::ranges::transform(colours, values.begin(),
                         [&](int level) { return static_cast<float>((level - mean) / length); });
  return values;
}

bool Likeness::is_copy_of(const Likeness& other) const {
  if (!std::ranges::equal(colours, other.colours, are_close) || !std::ranges::equal(grey, other.grey, are_close))
    return false;
  const double apart = std::transform_reduce(grey.begin(), grey.end(), other.grey.begin(), 0.0, std::plus(),
                                             [](int a, int b) { return (a - b) * (a - b); });
  const double contrast =
      std::min(squares_about(mean_level(grey), grey), squares_about(mean_level(other.grey), other.grey));
  return std::sqrt(apart) <= kLevelsOfNoise * kGreySide + kMostShareOfContrast * std::sqrt(contrast);
}

}  // namespace diptych
