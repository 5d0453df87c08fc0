// clang-format off: the first has to be first.
#include "image/unfused.h"
#include "image/color.h"
// clang-format on

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "image/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace diptych::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE auto load_integers(D /*d*/, const uint8_t* from) {
  return hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<uint8_t, D>(), from));
}

// Truncates, and clips to a byte.
template <class D>
HWY_INLINE void store_bytes(D /*d*/, hn::Vec<D> values, uint8_t* to) {
  const hn::Rebind<uint8_t, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(hn::RebindToSigned<D>(), values)), bytes, to);
}

// Calls `work(d, i)` for whole vectors, and then for single values.
template <class Work>
HWY_INLINE void for_each_vector(size_t size, const Work& work) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) work(d, i);
  for (; i < size; ++i) work(hn::CappedTag<float, 1>(), i);
}

void blend(std::span<const uint8_t> base, float factor, uint8_t* values) {
  for_each_vector(base.size(), [=](auto d, size_t i) HWY_ATTR {
    const auto from = hn::ConvertTo(d, load_integers(d, &base[i]));
    const auto distance = hn::Sub(hn::ConvertTo(d, load_integers(d, values + i)), from);
    store_bytes(d, hn::Add(from, hn::Mul(hn::Set(d, factor), distance)), values + i);
  });
}

void smooth(const uint8_t* centre, size_t row_bytes, std::span<uint8_t> out) {
  for_each_vector(out.size(), [=](auto d, size_t i) HWY_ATTR {
    auto sum = hn::ShiftLeft<2>(load_integers(d, centre + i));
    for (const uint8_t* row : {centre + i - row_bytes, centre + i, centre + i + row_bytes}) {
      sum = hn::Add(hn::Add(sum, load_integers(d, row - 3)), hn::Add(load_integers(d, row), load_integers(d, row + 3)));
    }
    // No thirteenth is near a half, so how the product is rounded does not matter.
    store_bytes(d, hn::MulAdd(hn::ConvertTo(d, sum), hn::Set(d, 1.0F / 13), hn::Set(d, 0.5F)), &out[i]);
  });
}

}  // namespace
}  // namespace diptych::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych {

HWY_EXPORT(blend);
HWY_EXPORT(smooth);

void blend(std::span<const uint8_t> base, float factor, uint8_t* values) {
  HWY_DYNAMIC_DISPATCH(blend)(base, factor, values);
}

void smooth(const uint8_t* centre, size_t row_bytes, std::span<uint8_t> out) {
  HWY_DYNAMIC_DISPATCH(smooth)(centre, row_bytes, out);
}

}  // namespace diptych
#endif
