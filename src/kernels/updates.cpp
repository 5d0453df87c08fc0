#include <limits>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/updates.cpp"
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

// Takes `grad` into both moments, and returns the first over the corrected root of the second.
template <class At>
HWY_INLINE Vec advance_moments(const AdamWUpdate& a, At at, Vec grad) {
  Vec m = at.load(a.exp_avg);
  m = flush_to_zero(hn::MulAdd(hn::Sub(grad, m), splat(a.one_minus_beta1), m));
  Vec v = hn::Mul(at.load(a.exp_avg_sq), splat(a.beta2));
  v = flush_to_zero(hn::MulAdd(hn::Mul(grad, splat(a.one_minus_beta2)), grad, v));
  at.store(m, a.exp_avg);
  at.store(v, a.exp_avg_sq);
  return hn::Div(m, hn::MulAdd(hn::Sqrt(v), splat(a.inverse_correction), splat(a.eps)));
}

template <class Update, class At>
HWY_INLINE void store_weight(const Update& a, At at, Vec weight) {
  at.store(weight, a.weight);
  if (a.rounded != nullptr) at.store(weight, a.rounded);
}

void adamw(const AdamWUpdate a) {
  for_vectors(a.count, [&](auto at) HWY_ATTR {
    const Vec shrunk = hn::Mul(at.load(a.weight), splat(a.shrink));
    const Vec ratio = advance_moments(a, at, hn::Mul(at.load(a.grad), splat(a.grad_scale)));
    store_weight(a, at, hn::NegMulAdd(ratio, splat(a.step_size), shrunk));
  });
}

void adam(const AdamWUpdate a, float weight_decay) {
  for_vectors(a.count, [&](auto at) HWY_ATTR {
    const Vec weight = at.load(a.weight);
    const Vec grad = hn::MulAdd(weight, splat(weight_decay), hn::Mul(at.load(a.grad), splat(a.grad_scale)));
    store_weight(a, at, hn::NegMulAdd(advance_moments(a, at, grad), splat(a.step_size), weight));
  });
}

void lamb_direction(const AdamWUpdate a, float weight_decay, float* direction) {
  for_vectors(a.count, [&](auto at) HWY_ATTR {
    const Vec decay = hn::Mul(at.load(a.weight), splat(weight_decay));
    const Vec ratio = advance_moments(a, at, hn::Mul(at.load(a.grad), splat(a.grad_scale)));
    at.store(hn::MulAdd(ratio, splat(a.step_size), decay), direction);
  });
}

void sgd(const SgdUpdate a) {
  for_vectors(a.count, [&](auto at) HWY_ATTR {
    const Vec weight = at.load(a.weight);
    Vec step = hn::MulAdd(weight, splat(a.weight_decay), hn::Mul(at.load(a.grad), splat(a.grad_scale)));
    if (a.velocity != nullptr) {
      step = flush_to_zero(hn::MulAdd(at.load(a.velocity), splat(a.momentum), step));
      at.store(step, a.velocity);
    }
    store_weight(a, at, hn::NegMulAdd(step, splat(a.lr), weight));
  });
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(adamw);
HWY_EXPORT(adam);
HWY_EXPORT(lamb_direction);
HWY_EXPORT(sgd);

void adamw(const AdamWUpdate& args) { HWY_DYNAMIC_DISPATCH(adamw)(args); }
void adam(const AdamWUpdate& args, float weight_decay) { HWY_DYNAMIC_DISPATCH(adam)(args, weight_decay); }
void lamb_direction(const AdamWUpdate& args, float weight_decay, float* direction) {
  HWY_DYNAMIC_DISPATCH(lamb_direction)(args, weight_decay, direction);
}
void sgd(const SgdUpdate& args) { HWY_DYNAMIC_DISPATCH(sgd)(args); }

}  // namespace diptych::kernels
#endif
