// What attention shares between its types. Compiled once for each instruction set; hence the toggling guard.
#if defined(DIPTYCH_KERNELS_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DIPTYCH_KERNELS_SOFTMAX_INL_H
#undef DIPTYCH_KERNELS_SOFTMAX_INL_H
#else
#define DIPTYCH_KERNELS_SOFTMAX_INL_H
#endif

#include <cmath>
#include <limits>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {

inline float score_scale(int64_t head_width) { return 1 / std::sqrt(static_cast<float>(head_width)); }

// Calls `body(index, keep)` for each vector of a padded row; `keep` is true in the lanes before `visible`.
template <class Body>
HWY_INLINE void for_keys(int64_t keys, int64_t visible, const Body& body) {
  int64_t j = 0;
  for (const auto all = hn::FirstN(Floats(), lanes()); j + lanes() <= visible; j += lanes()) body(Whole{j}, all);
  for (; j < keys; j += lanes()) body(Whole{j}, hn::FirstN(Floats(), std::max<int64_t>(visible - j, 0)));
}

struct Exponentials {
  float peak;   // The largest of the scaled scores.
  float total;  // The sum of the weights.
};

// weights = exp(scale * scores - peak), and zero from `visible` on. They may take the place of the scores.
template <class T>
HWY_INLINE Exponentials exponentiate(const float* scores, int64_t keys, int64_t visible, float scale, T* weights) {
  const Vec lowest = splat(std::numeric_limits<float>::lowest());
  Vec peaks = lowest;
  for_keys(keys, visible, [&](Whole at, auto keep) HWY_ATTR {
    peaks = hn::Max(peaks, hn::IfThenElse(keep, at.load(scores), lowest));
  });
  const float peak = max_of(peaks);
  Vec totals = splat(0);
  for_keys(keys, visible, [&](Whole at, auto keep) HWY_ATTR {
    const Vec shifted = hn::Mul(hn::Sub(at.load(scores), splat(peak)), splat(scale));
    const Vec weight = exp_of_negative(hn::IfThenElse(keep, shifted, lowest));
    totals = hn::Add(totals, weight);
    at.store(weight, weights);
  });
  return {scale * peak, sum_of(totals)};
}

}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
