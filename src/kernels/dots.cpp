#include "kernels/dots.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dots.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

HWY_FLATTEN float dot(const float* a, const float* b, int64_t count) {
  return sum_over(count, [&](auto at) HWY_ATTR { return hn::Mul(at.load(a), at.load(b)); });
}

HWY_FLATTEN void dots_with_levels(const float* query, const int8_t* levels, int64_t rows, int64_t width,
                                  float* results) {
  constexpr int64_t kBytesAhead = 4096;  // The processor's own prefetching stops at the end of each page.
  for (int64_t row = 0; row < rows; ++row, levels += width) {
    results[row] = sum_over(width, [&](auto at) HWY_ATTR {
      prefetch_to_l2(levels + at.index + kBytesAhead);
      return hn::Mul(at.load(query), at.load(levels));
    });
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(dot);
HWY_EXPORT(dots_with_levels);

float dot(const float* a, const float* b, int64_t count) { return HWY_DYNAMIC_DISPATCH(dot)(a, b, count); }

void dots_with_levels(const float* query, const int8_t* levels, int64_t rows, int64_t width, float* results) {
  HWY_DYNAMIC_DISPATCH(dots_with_levels)(query, levels, rows, width, results);
}

}  // namespace diptych::kernels
#endif
