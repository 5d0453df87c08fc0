#include "image/convolve.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/convolve.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace diptych::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int32_t kOneHalf = 1 << (Taps::kFractionBits - 1);

// out[lane] = sum over k of weights[k] * in[k * step + lane], rounded and clipped to a byte.
template <class D>
HWY_INLINE void weigh(D d, const uint8_t* in, size_t step, const int32_t* weights, int count, uint8_t* out) {
  const hn::Rebind<uint8_t, D> bytes;
  auto sum = hn::Set(d, kOneHalf);
  for (int k = 0; k < count; ++k) {
    sum = hn::Add(sum, hn::Mul(hn::PromoteTo(d, hn::LoadU(bytes, in + k * step)), hn::Set(d, weights[k])));
  }
  hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<Taps::kFractionBits>(sum)), bytes, out);
}

// One output line from `count` lines that are `step` bytes apart.
void weigh_lines(const uint8_t* in, size_t step, const int32_t* weights, int count, size_t length, uint8_t* out) {
  const hn::ScalableTag<int32_t> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= length; i += hn::Lanes(d)) weigh(d, in + i, step, weights, count, out + i);
  for (; i < length; ++i) weigh(hn::CappedTag<int32_t, 1>(), in + i, step, weights, count, out + i);
}

Image convolve_columns(const Image& image, const Rect& part, const Taps& taps) {
  Image out(part.width, std::ssize(taps.spans), image.model);
  for (int y = 0; y < out.height; ++y) {
    weigh_lines(image.at(part.left, part.top + taps.spans[y].first), image.row_bytes(), &taps.weights[y * taps.stride],
                taps.spans[y].count, out.row_bytes(), out.at(0, y));
  }
  return out;
}

// Neighbours in a row have different weights, and neighbours in a column the same. So a band of rows is transposed,
// which makes each of its columns one short line, and goes through the same arithmetic as the other pass.
template <size_t kChannels>
void convolve_bands(const Image& image, const Rect& part, const Taps& taps, Image& out) {
  constexpr int kBand = 16;  // With any number of channels, a whole number of 16-lane vectors.
  constexpr size_t kLine = kBand * kChannels;
  std::vector<uint8_t> columns(part.width * kLine);
  std::vector<uint8_t> results(out.width * kLine);
  for (int top = 0; top < part.height; top += kBand) {
    const int rows = std::min(kBand, part.height - top);
    for (int y = 0; y < rows; ++y) {
      const uint8_t* from = image.at(part.left, part.top + top + y);
      uint8_t* to = columns.data() + y * kChannels;
      for (int x = part.width; x > 0; --x, from += kChannels, to += kLine) hwy::CopyBytes<kChannels>(from, to);
    }
    for (int x = 0; x < out.width; ++x) {
      weigh_lines(&columns[taps.spans[x].first * kLine], kLine, &taps.weights[x * taps.stride], taps.spans[x].count,
                  kLine, &results[x * kLine]);
    }
    for (int y = 0; y < rows; ++y) {
      const uint8_t* from = results.data() + y * kChannels;
      uint8_t* to = out.at(0, top + y);
      for (int x = out.width; x > 0; --x, from += kLine, to += kChannels) hwy::CopyBytes<kChannels>(from, to);
    }
  }
}

Image convolve_rows(const Image& image, const Rect& part, const Taps& taps) {
  Image out(std::ssize(taps.spans), part.height, image.model);
  constexpr std::array kByChannels{convolve_bands<1>, convolve_bands<2>, convolve_bands<3>, convolve_bands<4>};
  kByChannels[image.channels() - 1](image, part, taps, out);
  return out;
}

}  // namespace
}  // namespace diptych::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych {

HWY_EXPORT(convolve_rows);
HWY_EXPORT(convolve_columns);

Image convolve_rows(const Image& image, const Rect& part, const Taps& taps) {
  return HWY_DYNAMIC_DISPATCH(convolve_rows)(image, part, taps);
}

Image convolve_columns(const Image& image, const Rect& part, const Taps& taps) {
  return HWY_DYNAMIC_DISPATCH(convolve_columns)(image, part, taps);
}

}  // namespace diptych
#endif
