#include "image/tone.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace diptych {
namespace {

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

struct Histogram {
  int darkest() const {
    int value = 0;
    while (counts[value] == 0) ++value;
    return value;
  }
  int lightest() const {
    int value = 255;
    while (counts[value] == 0) --value;
    return value;
  }

  std::array<int, 256> counts{};
};

// `bend` is given each channel's histogram, and a curve that changes nothing yet.
void apply_by_histogram(Image& rgb, void (*bend)(const Histogram&, ToneCurve&)) {
  std::array<Histogram, 3> histograms;
  for (size_t i = 0; i < rgb.pixels.size(); i += 3) {
#pragma GCC unroll 3
    for (size_t c = 0; c < 3; ++c) ++histograms[c].counts[rgb.pixels[i + c]];
  }
  std::array<ToneCurve, 3> curves{};
  for (size_t c = 0; c < 3; ++c) {
    std::iota(curves[c].begin(), curves[c].end(), 0);
    bend(histograms[c], curves[c]);
  }
  apply_curves(rgb, curves);
}

void stretch(const Histogram& histogram, ToneCurve& curve) {
  const int low = histogram.darkest();
  const int high = histogram.lightest();
  if (low == high) return;
  const double scale = 255.0 / (high - low);
  for (int value = low; value <= high; ++value) curve[value] = static_cast<uint8_t>(value * scale - low * scale);
}

void flatten(const Histogram& histogram, ToneCurve& curve) {
  const int step = std::accumulate(histogram.counts.begin(), histogram.counts.begin() + histogram.lightest(), 0) / 255;
  if (step == 0) return;
  int darker = step / 2;
  for (size_t value = 0; value < curve.size(); darker += histogram.counts[value++]) {
    curve[value] = static_cast<uint8_t>(std::min(darker / step, 255));
  }
}

}  // namespace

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
