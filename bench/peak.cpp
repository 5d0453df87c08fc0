#include "peak.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// Twelve independent chains cover the latency of two units on every processor so far.
double saturate_fma_units() {
  constexpr int64_t kSteps = 100'000'000;
  volatile float unknown = 1;  // Keeps the compiler from folding the loop away, or merging the chains.
  const auto fresh = [&]() HWY_ATTR { return splat(unknown); };
  const Vec x = fresh(), y = fresh();
  Vec a = fresh(), b = fresh(), c = fresh(), d = fresh(), e = fresh(), f = fresh();
  Vec g = fresh(), h = fresh(), i = fresh(), j = fresh(), k = fresh(), l = fresh();
  const auto advance = [&](auto&... chains) HWY_ATTR { ((chains = hn::MulAdd(chains, x, y)), ...); };
  for (int64_t step = 0; step < kSteps; ++step) advance(a, b, c, d, e, f, g, h, i, j, k, l);
  const auto use = [&](auto... chains) HWY_ATTR { unknown = (sum_of(chains) + ...); };
  use(a, b, c, d, e, f, g, h, i, j, k, l);
  return 2.0 * 12 * kSteps * static_cast<double>(lanes());
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {
HWY_EXPORT(saturate_fma_units);
double saturate_on_best_target() { return HWY_DYNAMIC_DISPATCH(saturate_fma_units)(); }
}  // namespace diptych::kernels

double diptych::bench::saturate_fma_units() { return kernels::saturate_on_best_target(); }
#endif
