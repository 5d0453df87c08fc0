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

template <class At, class T>
HWY_INLINE Vec stream(const At& at, const T* row) {
  prefetch_to_l2(row + at.index + kValuesAhead);
  return at.load(row);
}

HWY_INLINE Vec scale_of(const float* row_scales, int64_t row) {
  return splat(row_scales != nullptr ? row_scales[row] : 1);
}

// Rows that are absent have no type of their own.
template <class T>
Rows<const T> if_present(const InputRows& rows) {
  const auto* typed = std::get_if<Rows<const T>>(&rows);
  return typed != nullptr ? *typed : Rows<const T>{};
}

template <class T>
HWY_FLATTEN void spread(const ColumnSpread a, const Rows<T> x) {
  for_vectors(a.width, [&](auto at) HWY_ATTR { at.store(at.load(x[0]), a.origin); });
  for (int64_t row = 1; row < a.rows; ++row) {
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec distance = hn::Sub(stream(at, x[row]), at.load(a.origin));
      at.store(hn::Add(distance, at.load(a.distances)), a.distances);
      at.store(hn::MulAdd(distance, distance, at.load(a.squares)), a.squares);
    });
  }
}

template <class T>
HWY_FLATTEN void forward(const BatchNormForward a, const Rows<T> ys) {
  const Rows<const T> x = std::get<Rows<const T>>(a.x), shortcut = if_present<T>(a.shortcut);
  for (int64_t row = 0; row < a.rows; ++row) {
    const Vec scale = scale_of(a.row_scales, row);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(ys[row] + at.index + kValuesAhead);
      const Vec centred = hn::Sub(stream(at, x[row]), at.load(a.mean));
      const Vec normed = hn::MulAdd(centred, at.load(a.gain), at.load(a.beta));
      const Vec y = hn::MulAdd(normed, scale, shortcut.data != nullptr ? stream(at, shortcut[row]) : splat(0));
      at.store(a.relu ? hn::IfThenZeroElse(hn::Lt(y, splat(0)), y) : y, ys[row]);  // NaN stays NaN.
    });
  }
}

template <class T>
HWY_FLATTEN void backward_sums(const BatchNormSums a, const Rows<T> dys) {
  const Rows<const T> x = std::get<Rows<const T>>(a.x), y = if_present<T>(a.y);
  for (int64_t row = 0; row < a.rows; ++row) {
    const Vec scale = scale_of(a.row_scales, row);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      Vec dy = stream(at, dys[row]);
      if (y.data != nullptr) {
        dy = hn::IfThenZeroElse(hn::Le(stream(at, y[row]), splat(0)), dy);
        at.store(dy, dys[row]);
      }
      const Vec g = hn::Mul(dy, scale);
      const Vec centred = hn::Sub(stream(at, x[row]), at.load(a.mean));
      at.store(hn::Add(g, at.load(a.sums)), a.sums);
      at.store(hn::MulAdd(g, centred, at.load(a.products)), a.products);
    });
  }
}

template <class T>
HWY_FLATTEN void backward(const BatchNormBackward a, const Rows<T> x) {
  const Rows<const T> dy = std::get<Rows<const T>>(a.dy);
  for (int64_t row = 0; row < a.rows; ++row) {
    const Vec scale = scale_of(a.row_scales, row);
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec centred = hn::Sub(stream(at, x[row]), at.load(a.mean));
      const Vec through_moments = hn::MulAdd(centred, at.load(a.slope), at.load(a.offset));
      at.store(hn::MulAdd(hn::Mul(stream(at, dy[row]), scale), at.load(a.gain), through_moments), x[row]);
    });
  }
}

void column_spread(const ColumnSpread& a) {
  std::visit([&](auto x) { spread(a, x); }, a.x);
}

void batch_norm(const BatchNormForward& a) {
  std::visit([&](auto y) { forward(a, y); }, a.y);
}

void batch_norm_sums(const BatchNormSums& a) {
  std::visit([&](auto dy) { backward_sums(a, dy); }, a.dy);
}

void batch_norm_backward(const BatchNormBackward& a) {
  std::visit([&](auto x) { backward(a, x); }, a.x);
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
