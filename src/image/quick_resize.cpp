#include "image/quick_resize.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/quick_resize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace diptych::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A weight may be a little over 1, so it has 14 bits of fraction, and a product that drops 15 loses one of a pixel's.
// Pixels have 7 as they are loaded, 6 after the first pass and 5 after the second, which leaves room for overshoot.
constexpr int kWeightBits = 14;
constexpr int kLoadedBits = 7;
constexpr int kResultBits = kLoadedBits - 2;

// Output rows go through both passes in bands. Between them a band is transposed, so that each of its columns is a line
// whose lanes all have the same weight. Ten RGB pixels fill a cache line, but for the fourth value that each is copied
// with.
constexpr int kBandRows = 10;
constexpr size_t kLineValues = 32;

// With one count for all outputs, so that the loop over them is never mispredicted: [outputs], [outputs, count].
struct ShortTaps {
  size_t count = 0;
  std::vector<size_t> firsts;
  std::vector<int16_t> weights;
};

// The running sum is what is rounded, so the weights still add up to 1.
ShortTaps shorten(const Taps& taps) {
  constexpr int kDropped = Taps::kFractionBits - kWeightBits;
  const int count = std::ranges::max(taps.spans, {}, &Taps::Span::count).count;
  ShortTaps result{.count = static_cast<size_t>(count), .weights = std::vector<int16_t>(taps.spans.size() * count)};
  for (size_t i = 0; i < taps.spans.size(); ++i) {
    const Taps::Span span = taps.spans[i];
    const int first = std::min(span.first, taps.end() - count);
    result.firsts.push_back(first);
    int16_t* weights = &result.weights[i * count + span.first - first];
    int32_t sum = 1 << (kDropped - 1);
    for (int k = 0; k < span.count; ++k) {
      const int32_t before = sum >> kDropped;
      sum += taps.weights[i * taps.stride + k];
      weights[k] = static_cast<int16_t>((sum >> kDropped) - before);
    }
  }
  return result;
}

// out[i] = sum over k of weights[k] * in[k * step + i], for each of the vectors.
template <class D, class... Sums>
HWY_INLINE void weigh_bytes(D d, const uint8_t* in, size_t step, std::span<const int16_t> weights, int16_t* out,
                            Sums... sums) {
  const auto load = [d](const uint8_t* from) HWY_ATTR {
    return hn::ShiftLeft<kLoadedBits>(hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint8_t, D>(), from)));
  };
  for (const int16_t value : weights) {
    const auto weight = hn::Set(d, value);
    const uint8_t* from = in;
    ((sums = hn::Add(sums, hn::MulFixedPoint15(load(from), weight)), from += hn::Lanes(d)), ...);
    in += step;
  }
  ((hn::StoreU(sums, d, out), out += hn::Lanes(d)), ...);
}

// The last vectors of a row overlap those before them.
void weigh_row(const uint8_t* in, size_t step, std::span<const int16_t> weights, size_t length, int16_t* out) {
  const hn::ScalableTag<int16_t> d;
  const size_t run = 4 * hn::Lanes(d);
  if (length < run) {
    const hn::CappedTag<int16_t, 1> one;
    for (size_t i = 0; i < length; ++i) weigh_bytes(one, in + i, step, weights, out + i, hn::Zero(one));
    return;
  }
  const auto zero = hn::Zero(d);
  for (size_t next = 0; next < length; next += run) {
    const size_t i = std::min(next, length - run);
    weigh_bytes(d, in + i, step, weights, out + i, zero, zero, zero, zero);
  }
}

HWY_INLINE void weigh_line(const int16_t* lines, std::span<const int16_t> weights, uint8_t* out) {
  const hn::CappedTag<int16_t, kLineValues / 2> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  const size_t lanes = hn::Lanes(d);
  for (size_t i = 0; i < kLineValues; i += 2 * lanes) {
    auto low = hn::Set(d, 1 << (kResultBits - 1)), high = low;
    const int16_t* from = lines + i;
    for (const int16_t value : weights) {
      const auto weight = hn::Set(d, value);
      low = hn::Add(low, hn::MulFixedPoint15(hn::LoadU(d, from), weight));
      high = hn::Add(high, hn::MulFixedPoint15(hn::LoadU(d, from + lanes), weight));
      from += kLineValues;
    }
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<kResultBits>(low)), bytes, out + i);
    hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<kResultBits>(high)), bytes, out + i + lanes);
  }
}

// Four values move faster than three, so each pixel but the last brings one more with it.
template <size_t kFromStep, size_t kToStep, class T>
HWY_INLINE void move_pixels(const T* from, size_t count, T* to) {
#pragma GCC unroll 8
  for (; count > 1; --count, from += kFromStep, to += kToStep) hwy::CopyBytes<4 * sizeof(T)>(from, to);
  hwy::CopyBytes<3 * sizeof(T)>(from, to);
}

void resize_in_bands(const Image& rgb, const Rect& part, const Taps& all_across, const Taps& all_down, bool mirrored,
                     uint8_t* out) {
  const ShortTaps across = shorten(all_across), down = shorten(all_down);
  const size_t width = across.firsts.size(), height = down.firsts.size(), columns = part.width;
  std::vector<int16_t> row(3 * columns), lines(columns * kLineValues);
  std::vector<uint8_t> results(width * kLineValues);
  for (size_t top = 0; top < height; top += kBandRows) {
    const size_t rows = std::min<size_t>(kBandRows, height - top);
    for (size_t y = 0; y < rows; ++y) {
      weigh_row(rgb.at(part.left, part.top + static_cast<int>(down.firsts[top + y])), rgb.row_bytes(),
                {&down.weights[(top + y) * down.count], down.count}, row.size(), row.data());
      move_pixels<3, kLineValues>(row.data(), columns, &lines[3 * y]);
    }
    for (size_t x = 0; x < width; ++x) {
      weigh_line(&lines[across.firsts[x] * kLineValues], {&across.weights[x * across.count], across.count},
                 &results[(mirrored ? width - 1 - x : x) * kLineValues]);
    }
    for (size_t y = 0; y < rows; ++y) move_pixels<kLineValues, 3>(&results[3 * y], width, out + (top + y) * width * 3);
  }
}

}  // namespace
}  // namespace diptych::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych {

HWY_EXPORT(resize_in_bands);

void quick_resize(const Image& rgb, const Rect& part, const Taps& across, const Taps& down, bool mirrored,
                  std::span<uint8_t> out) {
  HWY_DYNAMIC_DISPATCH(resize_in_bands)(rgb, part, across, down, mirrored, out.data());
}

}  // namespace diptych
#endif
