#include "kernels/batch_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/batch_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// These loops wait for memory, and the processor's own prefetching stops at the end of each page.
constexpr int64_t kValuesAhead = 512;

template <class At>
HWY_INLINE Vec stream(const At& at, const float* row) {
  prefetch_to_l2(row + at.index + kValuesAhead);
  return at.load(row);
}

HWY_INLINE Vec scale_of(const float* row_scales, int64_t row) {
  return splat(row_scales != nullptr ? row_scales[row] : 1);
}

HWY_FLATTEN void column_spread(const ColumnSpread a) {
  for (int64_t row = 1; row < a.rows; ++row) {
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec distance = hn::Sub(stream(at, a.x + row * a.width), at.load(a.x));
      at.store(hn::Add(distance, at.load(a.distances)), a.distances);
      at.store(hn::MulAdd(distance, distance, at.load(a.squares)), a.squares);
    });
  }
}

HWY_FLATTEN void batch_norm(const BatchNormForward a) {
  for (int64_t row = 0; row < a.rows; ++row) {
    const int64_t start = row * a.width;
    const Vec scale = scale_of(a.row_scales, row);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(a.y + start + at.index + kValuesAhead);
      const Vec centred = hn::Sub(stream(at, a.x + start), at.load(a.mean));
      const Vec normed = hn::MulAdd(centred, at.load(a.gain), at.load(a.beta));
      const Vec y = hn::MulAdd(normed, scale, a.shortcut != nullptr ? stream(at, a.shortcut + start) : splat(0));
      at.store(a.relu ? hn::IfThenZeroElse(hn::Lt(y, splat(0)), y) : y, a.y + start);  // NaN stays NaN.
    });
  }
}

HWY_FLATTEN void batch_norm_sums(const BatchNormSums a) {
  for (int64_t row = 0; row < a.rows; ++row) {
    const int64_t start = row * a.width;
    const Vec scale = scale_of(a.row_scales, row);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      Vec dy = stream(at, a.dy + start);
      if (a.y != nullptr) {
        dy = hn::IfThenZeroElse(hn::Le(stream(at, a.y + start), splat(0)), dy);
        at.store(dy, a.dy + start);
      }
      const Vec g = hn::Mul(dy, scale);
      const Vec centred = hn::Sub(stream(at, a.x + start), at.load(a.mean));
      at.store(hn::Add(g, at.load(a.sums)), a.sums);
      at.store(hn::MulAdd(g, centred, at.load(a.products)), a.products);
    });
  }
}

HWY_FLATTEN void batch_norm_backward(const BatchNormBackward a) {
  for (int64_t row = 0; row < a.rows; ++row) {
    const int64_t start = row * a.width;
    const Vec scale = scale_of(a.row_scales, row);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec centred = hn::Sub(stream(at, a.x + start), at.load(a.mean));
      const Vec through_moments = hn::MulAdd(centred, at.load(a.slope), at.load(a.offset));
      at.store(hn::MulAdd(hn::Mul(stream(at, a.dy + start), scale), at.load(a.gain), through_moments), a.x + start);
    });
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(column_spread);
HWY_EXPORT(batch_norm);
HWY_EXPORT(batch_norm_sums);
HWY_EXPORT(batch_norm_backward);

void column_spread(const ColumnSpread& args) { HWY_DYNAMIC_DISPATCH(column_spread)(args); }
void batch_norm(const BatchNormForward& args) { HWY_DYNAMIC_DISPATCH(batch_norm)(args); }
void batch_norm_sums(const BatchNormSums& args) { HWY_DYNAMIC_DISPATCH(batch_norm_sums)(args); }
void batch_norm_backward(const BatchNormBackward& args) { HWY_DYNAMIC_DISPATCH(batch_norm_backward)(args); }

}  // namespace diptych::kernels
#endif
