#include "image/convolve.h"

#include <algorithm>
#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/convolve.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace diptych::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int32_t kOneHalf = 1 << (Taps::kFractionBits - 1);

// out[i] = sum over k of weights[k] * in[k * step + i], rounded and clipped to a byte, for each of the vectors.
template <class D, class... Sums>
HWY_INLINE void weigh(D d, const uint8_t* in, size_t step, const int32_t* weights, int count, uint8_t* out,
                      Sums... sums) {
  const hn::Rebind<uint8_t, D> bytes;
  for (int k = 0; k < count; ++k, in += step) {
    const auto weight = hn::Set(d, weights[k]);
    const uint8_t* from = in;
    ((sums = hn::Add(sums, hn::Mul(hn::PromoteTo(d, hn::LoadU(bytes, from)), weight)), from += hn::Lanes(d)), ...);
  }
  ((hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<Taps::kFractionBits>(sums)), bytes, out), out += hn::Lanes(d)), ...);
}

// One output line from `count` lines that are `step` bytes apart. Three vectors at a time divide an RGB line evenly.
HWY_INLINE void weigh_lines(const uint8_t* in, size_t step, const int32_t* weights, int count, size_t length,
                            uint8_t* out) {
  const hn::ScalableTag<int32_t> d;
  const hn::CappedTag<int32_t, 1> one;
  const auto half = hn::Set(d, kOneHalf);
  size_t i = 0;
  for (; i + 3 * hn::Lanes(d) <= length; i += 3 * hn::Lanes(d)) {
    weigh(d, in + i, step, weights, count, out + i, half, half, half);
  }
  for (; i + hn::Lanes(d) <= length; i += hn::Lanes(d)) weigh(d, in + i, step, weights, count, out + i, half);
  for (; i < length; ++i) weigh(one, in + i, step, weights, count, out + i, hn::Set(one, kOneHalf));
}

// Four bytes move faster than three, so an RGB pixel may bring one more with it, unless it is the last.
template <size_t kChannels>
void copy_pixels(const uint8_t* from, size_t from_step, int count, uint8_t* to, size_t to_step) {
#pragma GCC unroll 4
  for (; count > 1; --count, from += from_step, to += to_step) hwy::CopyBytes<std::bit_ceil(kChannels)>(from, to);
  hwy::CopyBytes<kChannels>(from, to);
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
  constexpr size_t kStep = kBand * std::bit_ceil(kChannels);  // From line to line, with room for that fourth byte.
  std::vector<uint8_t> columns(part.width * kStep);
  std::vector<uint8_t> results(out.width * kStep);
  for (int top = 0; top < part.height; top += kBand) {
    const int rows = std::min(kBand, part.height - top);
    for (int y = 0; y < rows; ++y) {
      copy_pixels<kChannels>(image.at(part.left, part.top + top + y), kChannels, part.width, &columns[y * kChannels],
                             kStep);
    }
    for (int x = 0; x < out.width; ++x) {
      weigh_lines(&columns[taps.spans[x].first * kStep], kStep, &taps.weights[x * taps.stride], taps.spans[x].count,
                  kBand * kChannels, &results[x * kStep]);
    }
    for (int y = 0; y < rows; ++y) {
      copy_pixels<kChannels>(&results[y * kChannels], kStep, out.width, out.at(0, top + y), kChannels);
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
