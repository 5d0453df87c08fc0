#include "image/color.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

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

// The new value of each byte.
using ToneCurve = std::array<uint8_t, 256>;

void apply_curves(Image& rgb, const std::array<ToneCurve, 3>& curves) {
  const uint8_t* end = rgb.pixels.data() + rgb.pixels.size();
  for (uint8_t* pixel = rgb.pixels.data(); pixel < end; pixel += 3) {
#pragma GCC unroll 3
    for (size_t c = 0; c < 3; ++c) pixel[c] = curves[c][pixel[c]];
  }
}

// Replaces each byte with `change(byte)`.
template <class Change>
void change_tones(Image& rgb, const Change& change) {
  ToneCurve curve{};
  for (int value = 0; value < 256; ++value) curve[value] = static_cast<uint8_t>(change(value));
  apply_curves(rgb, {curve, curve, curve});
}

using Histogram = std::array<int, 256>;

// The lowest and the highest value that occur.
std::pair<int, int> range_of(const Histogram& counts) {
  int low = 0, high = 255;
  while (counts[low] == 0) ++low;
  while (counts[high] == 0) --high;
  return {low, high};
}

// `bend` is given each channel's histogram, and a curve that changes nothing yet.
void apply_by_histogram(Image& rgb, void (*bend)(const Histogram&, ToneCurve&)) {
  std::array<Histogram, 3> histograms{};
  for (size_t i = 0; i < rgb.pixels.size(); i += 3) {
#pragma GCC unroll 3
    for (size_t c = 0; c < 3; ++c) ++histograms[c][rgb.pixels[i + c]];
  }
  std::array<ToneCurve, 3> curves{};
  for (size_t c = 0; c < 3; ++c) {
    std::iota(curves[c].begin(), curves[c].end(), 0);
    bend(histograms[c], curves[c]);
  }
  apply_curves(rgb, curves);
}

void stretch(const Histogram& histogram, ToneCurve& curve) {
  const auto [low, high] = range_of(histogram);
  if (low == high) return;
  const double scale = 255.0 / (high - low);
  for (int value = low; value <= high; ++value) curve[value] = static_cast<uint8_t>(value * scale - low * scale);
}

void flatten(const Histogram& histogram, ToneCurve& curve) {
  const int step = std::accumulate(histogram.begin(), histogram.begin() + range_of(histogram).second, 0) / 255;
  if (step == 0) return;
  int darker = step / 2;
  for (size_t value = 0; value < curve.size(); darker += histogram[value++]) {
    curve[value] = static_cast<uint8_t>(std::min(darker / step, 255));
  }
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

void auto_contrast(Image& rgb) { apply_by_histogram(rgb, stretch); }

void equalize(Image& rgb) { apply_by_histogram(rgb, flatten); }

void posterize(Image& rgb, int bits) {
  const int mask = 0xFF00 >> std::clamp(bits, 0, 8);
  change_tones(rgb, [mask](int value) { return value & mask; });
}

void solarize(Image& rgb, int threshold) {
  change_tones(rgb, [threshold](int value) { return value < threshold ? value : 255 - value; });
}

void lighten_dark_half(Image& rgb, int amount) {
  change_tones(rgb, [amount](int value) { return value < 128 ? value + amount : value; });
}

}  // namespace diptych
