#include "image/codecs/jpeg_color.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/codecs/jpeg_color.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace diptych::jpeg::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Shorts = hn::CappedTag<int16_t, Plane::kMostLanes>;
using Bytes = hn::Rebind<uint8_t, Shorts>;

HWY_INLINE auto load_samples(const uint8_t* from) { return hn::PromoteTo(Shorts(), hn::LoadU(Bytes(), from)); }

// A pixel lies a quarter of the way from its own sample to the next. Gives four times its value.
template <class V>
HWY_INLINE V between(V own, V next) {
  return hn::Add(hn::Add(own, own), hn::Add(own, next));
}

// One colour difference for the pixels of a row, less 128 and with 7 bits of fraction.
class ColorRow {
 public:
  ColorRow(const Plane& plane, const YCbCr& planes, const Rect& part)
      : plane_(plane),
        subsampling_(planes.subsampling),
        last_row_((planes.size.height - 1) / subsampling_.height),
        first_(std::max(part.left - subsampling_.width + 1, 0) / subsampling_.width),
        count_(std::min(part.left + part.width + subsampling_.width - 2, planes.size.width - 1) / subsampling_.width +
               1 - first_),
        skipped_(part.left - first_ * subsampling_.width),
        samples_(count_ + 2 + Plane::kMostLanes),
        pixels_(2 * samples_.size()) {}

  const int16_t* of_row(int y) {
    const Shorts d;
    const int own = y / subsampling_.height;
    const int next = subsampling_.height == 1 ? own : std::clamp(own + (y % 2 == 0 ? -1 : 1), 0, last_row_);
    const uint8_t *near = plane_.at(first_, own), *far = plane_.at(first_, next);
    const bool is_whole = subsampling_.width == 1;
    int16_t *samples = &samples_[1], *pixels = pixels_.data();
    const size_t count = count_;
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      const auto mixed = hn::Sub(between(load_samples(near + i), load_samples(far + i)), hn::Set(d, 4 * 128));
      hn::StoreU(is_whole ? hn::ShiftLeft<5>(mixed) : hn::ShiftLeft<3>(mixed), d, samples + i);
    }
    if (is_whole) return samples;
    samples[-1] = samples[0];
    samples[count] = samples[count - 1];
    for (size_t i = 0; i < count; i += hn::Lanes(d)) {
      const auto middle = hn::LoadU(d, samples + i);
      hn::StoreInterleaved2(between(middle, hn::LoadU(d, samples + i - 1)),
                            between(middle, hn::LoadU(d, samples + i + 1)), d, pixels + 2 * i);
    }
    return pixels + skipped_;
  }

 private:
  const Plane& plane_;
  Size subsampling_;
  int last_row_;
  int first_;  // Of the samples that the part needs.
  int count_;
  int skipped_;  // The pixels of those that lie before the part.
  std::vector<int16_t> samples_;
  std::vector<int16_t> pixels_;
};

void convert_colors(const YCbCr& planes, const Rect& part, Image& out) {
  const Shorts d;
  // Factors are halved to fit below 1, which leaves 6 bits of fraction.
  const auto times = [d](auto v, double factor)
                         HWY_ATTR { return hn::MulFixedPoint15(v, hn::Set(d, static_cast<int16_t>(factor * 0x1p14))); };
  const auto byte = [](auto a, auto b) HWY_ATTR { return hn::DemoteTo(Bytes(), hn::ShiftRight<6>(hn::Add(a, b))); };
  ColorRow blues(planes.blue, planes, part), reds(planes.red, planes, part);
  const size_t width = part.width;
  std::vector<uint8_t> row(3 * (width + Plane::kMostLanes));
  uint8_t* const rgb = row.data();
  for (int y = 0; y < part.height; ++y) {
    const uint8_t* lumas = planes.luma.at(part.left, part.top + y);
    const int16_t *cb = blues.of_row(part.top + y), *cr = reds.of_row(part.top + y);
    for (size_t i = 0; i < width; i += hn::Lanes(d)) {
      const auto luma = hn::Add(hn::ShiftLeft<6>(load_samples(lumas + i)), hn::Set(d, 32));
      const auto blue = hn::LoadU(d, cb + i), red = hn::LoadU(d, cr + i);
      hn::StoreInterleaved3(byte(luma, times(red, 1.402)),
                            byte(luma, hn::Add(times(blue, -0.344136), times(red, -0.714136))),
                            byte(luma, times(blue, 1.772)), Bytes(), rgb + 3 * i);
    }
    std::copy_n(rgb, out.row_bytes(), out.at(0, y));
  }
}

}  // namespace
}  // namespace diptych::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::jpeg {

HWY_EXPORT(convert_colors);

Image to_rgb(const YCbCr& planes, const Rect& part) {
  Image rgb(part.width, part.height, ColorModel::kRgb);
  HWY_DYNAMIC_DISPATCH(convert_colors)(planes, part, rgb);
  return rgb;
}

}  // namespace diptych::jpeg
#endif
