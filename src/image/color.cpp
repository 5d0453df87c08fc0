#include "image/color.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace diptych {
namespace {

using Triple = std::array<int, 3>;

// ITU-R 601 luma in 16-bit fixed point.
int luma(const uint8_t* pixel) { return (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16; }

// Moves each pixel away from the grey level `base(pixel)`, or towards it for a factor below 1.
template <class Base>
void blend(Image& rgb, float factor, const Base& base) {
  for (size_t i = 0; i < rgb.pixels.size(); i += 3) {
    uint8_t* pixel = &rgb.pixels[i];
    const auto gray = static_cast<float>(base(pixel));
    for (int c = 0; c < 3; ++c) {
      pixel[c] = static_cast<uint8_t>(std::clamp(gray + factor * (static_cast<float>(pixel[c]) - gray), 0.0F, 255.0F));
    }
  }
}

// Hue, saturation and value, each a byte. The mix of float and double is Pillow's, and decides the truncation.
Triple to_hsv(const uint8_t* pixel) {
  const int high = std::max({pixel[0], pixel[1], pixel[2]});
  const auto range = static_cast<float>(high - std::min({pixel[0], pixel[1], pixel[2]}));
  if (range == 0) return {0, 0, high};
  const auto lack = [&](int c) -> double { return static_cast<float>(high - pixel[c % 3]) / range; };
  const int top = pixel[0] == high ? 0 : pixel[1] == high ? 1 : 2;
  const auto sixths = static_cast<float>(2 * top + lack(top + 2) - lack(top + 1));
  const auto hue = static_cast<float>(std::fmod(sixths / 6.0 + 1, 1.0));
  return {static_cast<int>(hue * 255.0), static_cast<int>(range / static_cast<float>(high) * 255.0), high};
}

Triple from_hsv(const Triple& hsv) {
  const int value = hsv[2];
  const double sixths = hsv[0] * 6.0 / 255;
  const double into = sixths - std::floor(sixths);
  const auto dimmed = [&](double share) { return static_cast<int>(std::lround(value * (1 - hsv[1] / 255.0 * share))); };
  const int low = dimmed(1);
  const int falling = dimmed(into);
  const int rising = dimmed(1 - into);
  const std::array<Triple, 6> by_sector{{{value, rising, low},
                                         {falling, value, low},
                                         {low, value, rising},
                                         {low, falling, value},
                                         {rising, low, value},
                                         {value, low, falling}}};
  return by_sector[static_cast<size_t>(sixths) % 6];
}

}  // namespace

void adjust_brightness(Image& rgb, float factor) {
  blend(rgb, factor, [](const uint8_t* /*pixel*/) { return 0; });
}

void adjust_contrast(Image& rgb, float factor) {
  double sum = 0;
  for (size_t i = 0; i < rgb.pixels.size(); i += 3) sum += luma(&rgb.pixels[i]);
  const long mean = std::lround(sum / rgb.width / rgb.height);
  blend(rgb, factor, [mean](const uint8_t* /*pixel*/) { return mean; });
}

void adjust_saturation(Image& rgb, float factor) { blend(rgb, factor, luma); }

void adjust_hue(Image& rgb, float turns) {
  const auto shift = static_cast<int>(turns * 255.0);
  for (size_t i = 0; i < rgb.pixels.size(); i += 3) {
    Triple hsv = to_hsv(&rgb.pixels[i]);
    hsv[0] = (hsv[0] + shift) & 0xFF;
    std::ranges::copy(from_hsv(hsv), &rgb.pixels[i]);
  }
}

}  // namespace diptych
