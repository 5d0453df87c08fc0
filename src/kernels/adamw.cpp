#include <limits>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/adamw.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// The moments of a token that is not seen for a while decay into subnormal numbers, which are many times slower to
// compute with and far too small to move a weight.
HWY_INLINE Vec flush_to_zero(Vec v) {
  return hn::IfThenZeroElse(hn::Lt(hn::Abs(v), splat(2 * std::numeric_limits<float>::min())), v);
}

void adamw(const AdamWUpdate a) {
  for_vectors(a.count, [&](auto at) HWY_ATTR {
    const Vec grad = hn::Mul(at.load(a.grad), splat(a.grad_scale));
    Vec m = at.load(a.exp_avg);
    m = flush_to_zero(hn::MulAdd(hn::Sub(grad, m), splat(a.one_minus_beta1), m));
    Vec v = hn::Mul(at.load(a.exp_avg_sq), splat(a.beta2));
    v = flush_to_zero(hn::MulAdd(hn::Mul(grad, splat(a.one_minus_beta2)), grad, v));
    const Vec spread = hn::MulAdd(hn::Sqrt(v), splat(a.inverse_correction), splat(a.eps));
    const Vec shrunk = hn::Mul(at.load(a.weight), splat(a.shrink));
    at.store(hn::NegMulAdd(hn::Div(m, spread), splat(a.step_size), shrunk), a.weight);
    at.store(m, a.exp_avg);
    at.store(v, a.exp_avg_sq);
  });
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(adamw);

void adamw(const AdamWUpdate& args) { HWY_DYNAMIC_DISPATCH(adamw)(args); }

}  // namespace diptych::kernels
#endif
