#include <numbers>

#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gelu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// Every form is x * gate(x), so its derivative is gate(x) + x * slope(x).
template <Gelu kForm>
HWY_INLINE Vec gate(Vec x, Vec& slope) {
  const Vec one = splat(1);
  Vec tail = one;  // gate(-|x|), which keeps its precision where the gate is nearly 0 or 1.
  if constexpr (kForm != Gelu::kExact) {
    Vec steepness = splat(static_cast<float>(kForm == Gelu::kQuick ? kQuickSteepness : kTanhSteepness));
    Vec inner = hn::Mul(hn::Abs(x), steepness);
    if constexpr (kForm == Gelu::kTanh) {
      // The gate is shut or open long before this bound, which keeps the cube finite.
      const Vec bend = hn::Mul(hn::Min(hn::Mul(x, x), splat(1e4F)), splat(static_cast<float>(kTanhCubic)));
      inner = hn::MulAdd(inner, bend, inner);
      steepness = hn::Mul(steepness, hn::MulAdd(bend, splat(3), one));
    }
    const Vec e = exp_of_negative(hn::Neg(inner));
    tail = hn::Div(e, hn::Add(one, e));
    slope = hn::Mul(hn::Mul(tail, hn::Sub(one, tail)), steepness);
  } else {
    // Abramowitz and Stegun 26.2.17: the normal distribution to within 7.5e-8.
    constexpr float kDensityAtZero = std::numbers::inv_sqrtpi_v<float> / std::numbers::sqrt2_v<float>;
    slope = hn::Mul(exp_of_negative(hn::Mul(hn::Mul(x, x), splat(-0.5F))), splat(kDensityAtZero));
    const Vec t = hn::Div(one, hn::MulAdd(hn::Abs(x), splat(0.2316419F), one));
    Vec series = hn::MulAdd(splat(1.330274429F), t, splat(-1.821255978F));
    series = hn::MulAdd(series, t, splat(1.781477937F));
    series = hn::MulAdd(series, t, splat(-0.356563782F));
    series = hn::MulAdd(series, t, splat(0.319381530F));
    tail = hn::Mul(hn::Mul(series, t), slope);
  }
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(one, tail));
}

template <Gelu kForm, class X, class Y>
void forward(const BiasGeluForward a, const Rows<X> xs, const Rows<Y> ys) {
  for (int64_t row = 0; row < a.rows; ++row) {
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec x = hn::Add(at.load(xs[row]), at.load(a.bias));
      Vec slope = x;
      at.store(hn::Mul(x, gate<kForm>(x, slope)), ys[row]);
    });
  }
}

template <Gelu kForm, class Dy, class X>
void backward(const BiasGeluBackward a, const Rows<Dy> dys, const Rows<const X> xs) {
  const Rows<X> dxs = std::get<Rows<X>>(a.dx);
  for (int64_t row = 0; row < a.rows; ++row) {
    for_vectors(a.width, [&](auto at) HWY_ATTR {
      const Vec x = hn::Add(at.load(xs[row]), at.load(a.bias));
      Vec slope = x;
      const Vec open = gate<kForm>(x, slope);
      const Vec dx = hn::Mul(at.load(dys[row]), hn::MulAdd(x, slope, open));
      at.store(dx, dxs[row]);
      at.store(hn::Add(dx, at.load(a.dbias)), a.dbias);
      if (a.y.data != nullptr) at.store(hn::Mul(x, open), a.y[row]);
    });
  }
}

void bias_gelu(const BiasGeluForward& a) {
  const auto run = [&](auto x, auto y) {
    if (a.form == Gelu::kExact) return forward<Gelu::kExact>(a, x, y);
    return a.form == Gelu::kQuick ? forward<Gelu::kQuick>(a, x, y) : forward<Gelu::kTanh>(a, x, y);
  };
  std::visit(run, a.x, a.y);
}

void bias_gelu_backward(const BiasGeluBackward& a) {
  const auto run = [&](auto dy, auto x) {
    if (a.form == Gelu::kExact) return backward<Gelu::kExact>(a, dy, x);
    return a.form == Gelu::kQuick ? backward<Gelu::kQuick>(a, dy, x) : backward<Gelu::kTanh>(a, dy, x);
  };
  std::visit(run, a.dy, a.x);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(bias_gelu);
HWY_EXPORT(bias_gelu_backward);

void bias_gelu(const BiasGeluForward& args) { HWY_DYNAMIC_DISPATCH(bias_gelu)(args); }

void bias_gelu_backward(const BiasGeluBackward& args) { HWY_DYNAMIC_DISPATCH(bias_gelu_backward)(args); }

}  // namespace diptych::kernels
#endif
