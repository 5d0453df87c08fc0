// clang-format off: the first has to be first.
#include "image/unfused.h"
#include "image/operations.h"
// clang-format on

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "base/strings.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/affine.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace diptych::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each lane works on one pixel of a row.
constexpr hn::ScalableTag<double> kReals;
constexpr hn::Rebind<int32_t, hn::ScalableTag<double>> kIntegers;
using Reals = hn::Vec<hn::ScalableTag<double>>;
using Integers = hn::Vec<hn::Rebind<int32_t, hn::ScalableTag<double>>>;

constexpr int kBorder = 2;  // As far as the cubic reaches.

// With its outermost pixels repeated all round, and one more row since pixels are read as four bytes.
Image with_border(const Image& rgb) {
  Image out(rgb.width + 2 * kBorder, rgb.height + 2 * kBorder + 1, ColorModel::kRgb);
  for (int y = 0; y < out.height; ++y) {
    const int row = std::clamp(y - kBorder, 0, rgb.height - 1);
    std::copy_n(rgb.at(0, row), rgb.row_bytes(), out.at(kBorder, y));
    for (int x = 0; x < kBorder; ++x) {
      std::copy_n(rgb.at(0, row), 3, out.at(x, y));
      std::copy_n(rgb.at(rgb.width - 1, row), 3, out.at(out.width - 1 - x, y));
    }
  }
  return out;
}

// Interpolates one channel along each of the axes, which are pairs of a step in bytes and a fraction of that step.
template <Filter kFilter, int kChannel>
struct Interpolate {
  template <class... Inner>
  static HWY_INLINE Reals along(const uint8_t* base, Integers offsets, ptrdiff_t step, Reals t, Inner... inner) {
    const Reals here = along(base, offsets, inner...);
    const Reals next = along(base + step, offsets, inner...);
    if constexpr (kFilter == Filter::kBilinear) return hn::Add(here, hn::Mul(hn::Sub(next, here), t));
    const Reals before = along(base - step, offsets, inner...);
    const Reals after = along(base + 2 * step, offsets, inner...);
    const Reals rise = hn::Sub(here, before);
    const Reals square = hn::Sub(hn::Sub(next, hn::Add(rise, rise)), after);
    const Reals cube = hn::Add(hn::Sub(rise, next), after);
    const Reals slope = hn::Add(hn::Sub(next, before), hn::Mul(t, hn::Add(square, hn::Mul(t, cube))));
    return hn::Add(here, hn::Mul(t, slope));
  }

  // Once this is inlined, the three channels share one gather.
  static HWY_INLINE Reals along(const uint8_t* base, Integers offsets) {
    const Integers pixels = hn::GatherOffset(kIntegers, reinterpret_cast<const int32_t*>(base), offsets);
    return hn::PromoteTo(kReals, hn::And(hn::ShiftRight<8 * kChannel>(pixels), hn::Set(kIntegers, 255)));
  }

  template <class... Arguments>
  static HWY_INLINE Integers byte(Arguments... arguments) {
    const Reals value = hn::Clamp(along(arguments...), hn::Zero(kReals), hn::Set(kReals, 255));
    return hn::ShiftLeft<8 * kChannel>(hn::DemoteTo(kIntegers, value));
  }
};

// Red is in the lowest byte.
template <Filter kFilter, class... Arguments>
HWY_INLINE Integers interpolate(Arguments... arguments) {
  return hn::Or3(Interpolate<kFilter, 0>::byte(arguments...), Interpolate<kFilter, 1>::byte(arguments...),
                 Interpolate<kFilter, 2>::byte(arguments...));
}

// The pixels at (x, y). `origin` is the pixel at (-1, -1), since a gather takes no offset below zero.
// Shears and shifts fall between pixels along one axis only.
template <Filter kFilter>
HWY_INLINE Integers sample(const uint8_t* origin, ptrdiff_t row_bytes, Reals x, Reals y) {
  const Reals left = hn::Floor(x);
  const Reals top = hn::Floor(y);
  const Reals in_first_row = hn::MulAdd(left, hn::Set(kReals, 3), hn::Set(kReals, row_bytes + 3));
  const Integers offsets = hn::DemoteTo(kIntegers, hn::MulAdd(top, hn::Set(kReals, row_bytes), in_first_row));
  if (hn::AllTrue(kReals, hn::Eq(y, top))) return interpolate<kFilter>(origin, offsets, 3, hn::Sub(x, left));
  if (hn::AllTrue(kReals, hn::Eq(x, left))) return interpolate<kFilter>(origin, offsets, row_bytes, hn::Sub(y, top));
  return interpolate<kFilter>(origin, offsets, row_bytes, hn::Sub(y, top), 3, hn::Sub(x, left));
}

// One of the map's two sums, in Pillow's order.
HWY_INLINE Reals coordinate(const double* factors, Reals x, double y) {
  const Reals linear = hn::Add(hn::Mul(hn::Set(kReals, factors[0]), x), hn::Set(kReals, factors[1] * y));
  return hn::Add(linear, hn::Set(kReals, factors[2]));
}

// `line` has room for a whole number of vectors.
template <Filter kFilter>
void warp_row(const Image& bordered, Size size, const Affine& map, int row, int32_t fill, int32_t* line) {
  const uint8_t* origin = bordered.at(kBorder - 1, kBorder - 1);
  const auto row_bytes = static_cast<ptrdiff_t>(bordered.row_bytes());
  const Reals half = hn::Set(kReals, 0.5);
  for (size_t column = 0; column < static_cast<size_t>(size.width); column += hn::Lanes(kReals)) {
    const Reals centre = hn::Add(hn::Iota(kReals, 0), hn::Set(kReals, column + 0.5));
    const Reals x = coordinate(map.data(), centre, row + 0.5);
    const Reals y = coordinate(map.data() + 3, centre, row + 0.5);
    const auto inside =
        hn::And(hn::Ge(hn::Min(x, y), hn::Zero(kReals)),
                hn::And(hn::Lt(x, hn::Set(kReals, size.width)), hn::Lt(y, hn::Set(kReals, size.height))));
    Integers pixels = hn::Set(kIntegers, fill);
    if (!hn::AllFalse(kReals, inside)) {
      const Integers found = sample<kFilter>(origin, row_bytes, hn::IfThenElseZero(inside, hn::Sub(x, half)),
                                             hn::IfThenElseZero(inside, hn::Sub(y, half)));
      const Integers is_inside = hn::DemoteTo(kIntegers, hn::IfThenElseZero(inside, hn::Set(kReals, -1)));
      pixels = hn::IfVecThenElse(is_inside, found, pixels);
    }
    hn::StoreU(pixels, kIntegers, line + column);
  }
}

Image warp(const Image& rgb, const Affine& map, Filter filter, const std::array<uint8_t, 3>& fill) {
  const Image bordered = with_border(rgb);
  const auto row_of = filter == Filter::kBilinear ? warp_row<Filter::kBilinear> : warp_row<Filter::kBicubic>;
  Image out(rgb.width, rgb.height, ColorModel::kRgb);
  std::vector<int32_t> line(rgb.width + hn::Lanes(kReals));
  for (int y = 0; y < rgb.height; ++y) {
    row_of(bordered, rgb.size(), map, y, fill[0] | fill[1] << 8 | fill[2] << 16, line.data());
    uint8_t* to = out.at(0, y);
    for (const int32_t& pixel : std::span(line).first(rgb.width)) {
      hwy::CopyBytes<3>(&pixel, to);
      to += 3;
    }
  }
  return out;
}

}  // namespace
}  // namespace diptych::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych {

HWY_EXPORT(warp);

Image warp(const Image& rgb, const Affine& map, Filter filter, const std::array<uint8_t, 3>& fill) {
  return HWY_DYNAMIC_DISPATCH(warp)(rgb, map, filter, fill);
}

Affine rotation(Size size, double degrees) {
  degrees = std::fmod(degrees, 360);
  const double angle = -(degrees < 0 ? degrees + 360 : degrees) * (std::numbers::pi / 180);
  // Python's `round(value, 15)`, which goes through decimal digits.
  const auto rounded = [](double value) { return std::stod(string_printf("%.15f", value)); };
  const double cos = rounded(std::cos(angle));
  const double sin = rounded(std::sin(angle));
  const double x = size.width / 2.0;
  const double y = size.height / 2.0;
  return {cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y};
}

}  // namespace diptych
#endif
