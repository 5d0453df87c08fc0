#include "image/color.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "image/blend.h"

namespace diptych {
namespace {

using Triple = std::array<int, 3>;

// ITU-R 601 luma in 16-bit fixed point.
int luma(const uint8_t* pixel) { return (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16; }

void blend_with_gray(Image& rgb, uint8_t gray, float factor) {
  const std::vector<uint8_t> base(rgb.row_bytes(), gray);
  for (int y = 0; y < rgb.height; ++y) blend(base, factor, rgb.at(0, y));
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

void adjust_brightness(Image& rgb, float factor) { blend_with_gray(rgb, 0, factor); }

void adjust_contrast(Image& rgb, float factor) {
  int64_t sum = 0;
  for (size_t i = 0; i < rgb.pixels.size(); i += 3) sum += luma(&rgb.pixels[i]);
  blend_with_gray(rgb, static_cast<uint8_t>(std::lround(static_cast<double>(sum) / rgb.width / rgb.height)), factor);
}

void adjust_saturation(Image& rgb, float factor) {
  std::vector<uint8_t> gray(rgb.row_bytes());
  for (int y = 0; y < rgb.height; ++y) {
    uint8_t* row = rgb.at(0, y);
    for (size_t i = 0; i < gray.size(); i += 3) gray[i] = gray[i + 1] = gray[i + 2] = luma(row + i);
    blend(gray, factor, row);
  }
}

// The outermost pixels stay as they are.
void adjust_sharpness(Image& rgb, float factor) {
  if (rgb.width < 3) return;
  const Image source = rgb;
  std::vector<uint8_t> smoothed(rgb.row_bytes() - 6);
  for (int y = 1; y + 1 < rgb.height; ++y) {
    smooth(source.at(1, y), source.row_bytes(), smoothed);
    blend(smoothed, factor, rgb.at(1, y));
  }
}

void adjust_hue(Image& rgb, float turns) {
  const auto shift = static_cast<int>(turns * 255.0);
  for (size_t i = 0; i < rgb.pixels.size(); i += 3) {
    Triple hsv = to_hsv(&rgb.pixels[i]);
    hsv[0] = (hsv[0] + shift) & 0xFF;
    std::ranges::copy(from_hsv(hsv), &rgb.pixels[i]);
  }
}

}  // namespace diptych
