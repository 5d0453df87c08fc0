#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/swiglu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// The sigmoid, and its slope. Both come from its value at -|x|, which keeps its precision in the tails.
HWY_INLINE Vec sigmoid(Vec x, Vec& slope) {
  const Vec e = exp_of_negative(hn::Neg(hn::Abs(x)));
  const Vec low = hn::Div(e, hn::Add(splat(1), e)), high = hn::Sub(splat(1), low);
  slope = hn::Mul(low, high);
  return hn::IfThenElse(hn::Lt(x, splat(0)), low, high);
}

template <class T>
const T* input(const InputRows& rows) {
  return std::get<Rows<const T>>(rows).data;
}

template <class T>
void forward(int64_t count, const T* gates, const T* xs, T* ys) {
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec gate = at.load(gates);
    Vec slope = gate;
    at.store(hn::Mul(hn::Mul(gate, sigmoid(gate, slope)), at.load(xs)), ys);
  });
}

template <class T>
void backward(const SwiGluBackward& a, T* dxs) {
  const T *dys = input<T>(a.dy), *gates = input<T>(a.gate), *xs = input<T>(a.x);
  T* dgates = std::get<Rows<T>>(a.dgate).data;
  for_vectors(a.count, [&](auto at) HWY_ATTR {
    const Vec dy = at.load(dys), gate = at.load(gates);
    Vec slope = gate;
    const Vec open = sigmoid(gate, slope);
    at.store(hn::Mul(hn::Mul(dy, at.load(xs)), hn::MulAdd(gate, slope, open)), dgates);
    at.store(hn::Mul(hn::Mul(gate, open), dy), dxs);
  });
}

void swiglu(const SwiGluForward& a) {
  std::visit([&]<class T>(Rows<T> y) { forward(a.count, input<T>(a.gate), input<T>(a.x), y.data); }, a.y);
}

void swiglu_backward(const SwiGluBackward& a) {
  std::visit([&](auto dx) { backward(a, dx.data); }, a.dx);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(swiglu);
HWY_EXPORT(swiglu_backward);

void swiglu(const SwiGluForward& args) { HWY_DYNAMIC_DISPATCH(swiglu)(args); }

void swiglu_backward(const SwiGluBackward& args) { HWY_DYNAMIC_DISPATCH(swiglu_backward)(args); }

}  // namespace diptych::kernels
#endif
