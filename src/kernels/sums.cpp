#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sums.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

template <class Start, class Y>
HWY_FLATTEN void add(const RowAddition a, const Rows<Start> start, const Rows<Y> y) {
  constexpr int64_t kRowsAhead = 2;  // A row of a strip is too short for the processor to foresee the next.
  for (int64_t row = 0; row < a.rows; ++row) {
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(y[row + kRowsAhead] + at.index);
      prefetch_to_l2(a.x[row + kRowsAhead] + at.index);
      const Vec x = at.load(a.x[row]);
      at.store(start.data != nullptr ? hn::Add(x, at.load(start[row])) : x, y[row]);
    });
  }
}

void add_rows(const RowAddition& a) {
  std::visit([&](auto start, auto y) { add(a, start, y); }, a.start, a.y);
}

template <class T>
HWY_FLATTEN void add_to_sums(Rows<T> x, int64_t row, int64_t width, float* sums) {
  for_vectors(width, [&](auto at) HWY_ATTR { at.store(hn::Add(at.load(x[row]), at.load(sums)), sums); });
}

template <class T>
HWY_FLATTEN void sum(const ColumnSums a, const Rows<T> x) {
  for (int64_t row = 0; row < a.rows; ++row) {
    if (a.rounded.data == nullptr) {
      add_to_sums(x, row, a.width, a.sums);
      continue;
    }
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(x[row + 1] + at.index);
      at.store(at.load(x[row]), a.rounded[row]);
    });
    add_to_sums(a.rounded, row, a.width, a.sums);
  }
}

HWY_FLATTEN float sum_of_squares(const float* values, int64_t count) {
  constexpr int64_t kValuesAhead = 512;  // The processor's own prefetching stops at the end of each page.
  return sum_over(count, [&](auto at) HWY_ATTR {
    prefetch_to_l2(values + at.index + kValuesAhead);
    return hn::Mul(at.load(values), at.load(values));
  });
}

void sum_columns(const ColumnSums& a) {
  std::visit([&](auto x) { sum(a, x); }, a.x);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(add_rows);
HWY_EXPORT(sum_columns);
HWY_EXPORT(sum_of_squares);

void add_rows(const RowAddition& args) { HWY_DYNAMIC_DISPATCH(add_rows)(args); }
void sum_columns(const ColumnSums& args) { HWY_DYNAMIC_DISPATCH(sum_columns)(args); }
float sum_of_squares(const float* values, int64_t count) { return HWY_DYNAMIC_DISPATCH(sum_of_squares)(values, count); }

}  // namespace diptych::kernels
#endif
