#include <vector>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/patches.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// Splits and normalises the pixels of one vector, into three rows that lie `plane` values apart.
template <class D, class T>
HWY_INLINE void split_pixels(D d, const PatchRow& a, const T* rgb, int64_t plane, float* out) {
  const hn::Rebind<T, D> stored;
  auto red = hn::Zero(stored);
  auto green = red;
  auto blue = red;
  hn::LoadInterleaved3(stored, rgb, red, green, blue);
  const auto put = [&](auto channel, int c) HWY_ATTR {
    auto values = hn::Zero(d);
    if constexpr (std::is_same_v<T, float>) {
      values = channel;
    } else {
      values = hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), channel));
    }
    hn::StoreU(hn::MulAdd(values, hn::Set(d, a.scale[c]), hn::Set(d, a.shift[c])), d, out + c * plane);
  };
  put(red, 0);
  put(green, 1);
  put(blue, 2);
}

// Whole image rows are converted first, so that vectors stay full with 14-pixel patches too.
template <class T, class Y>
void cut_row(const PatchRow& a, const T* pixels, Rows<Y> patches) {
  const int64_t width = a.image_width;
  std::vector<float> planes(3 * width);
  std::vector<Y> stored(planes.size());
  for (int64_t y = 0; y < a.patch; ++y) {
    const T* row = pixels + 3 * y * width;
    int64_t x = 0;
    for (; x + lanes() <= width; x += lanes()) split_pixels(Floats(), a, row + 3 * x, width, &planes[x]);
    for (; x < width; ++x) split_pixels(hn::CappedTag<float, 1>(), a, row + 3 * x, width, &planes[x]);
    for_vectors(3 * width, [&](auto at) HWY_ATTR { at.store(at.load(planes.data()), stored.data()); });
    for (int64_t column = 0; column < width / a.patch; ++column) {
      for (int64_t c = 0; c < 3; ++c) {
        std::copy_n(&stored[c * width + column * a.patch], a.patch, patches[column] + (c * a.patch + y) * a.patch);
      }
    }
  }
}

void to_patches(const PatchRow& a) {
  std::visit([&](const auto* pixels, auto patches) { cut_row(a, pixels, patches); }, a.pixels, a.patches);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(to_patches);

void to_patches(const PatchRow& args) { HWY_DYNAMIC_DISPATCH(to_patches)(args); }

}  // namespace diptych::kernels
#endif
