#include "kernels/dropout.h"
#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

// The kernels besides GELU that go through their values once and give one for each: SwiGLU, RoPE and dropout.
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
void gate_forward(int64_t count, const T* gates, const T* xs, T* ys) {
  for_vectors(count, [&](auto at) HWY_ATTR {
    const Vec gate = at.load(gates);
    Vec slope = gate;
    at.store(hn::Mul(hn::Mul(gate, sigmoid(gate, slope)), at.load(xs)), ys);
  });
}

template <class T>
void gate_backward(const SwiGluBackward& a, T* dxs) {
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
  std::visit([&]<class T>(Rows<T> y) { gate_forward(a.count, input<T>(a.gate), input<T>(a.x), y.data); }, a.y);
}

void swiglu_backward(const SwiGluBackward& a) {
  std::visit([&](auto dx) { gate_backward(a, dx.data); }, a.dx);
}

// (a, b) becomes (a cos - b sin, b cos + a sin).
template <class T>
void turn_head(const RopeRow& a, const T* x, T* y) {
  const float direction = a.inverse ? -1 : 1;
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < a.head_width; i += 2) {
    const Vec first = load_vector(x + i), second = load_vector(x + i + 1);
    const Vec cosine = splat(a.angles[i]), sine = splat(direction * a.angles[i + 1]);
    store_vector(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), y + i);
    store_vector(hn::MulAdd(first, sine, hn::Mul(second, cosine)), y + i + 1);
  }
#else
  const Vec signs = hn::OddEven(splat(direction), splat(-direction));
  for_vectors(a.head_width, [&](auto at) HWY_ATTR {
    const Vec values = at.load(x), angles = at.load(a.angles);
    const Vec sines = hn::Mul(hn::DupOdd(angles), signs);
    at.store(hn::MulAdd(hn::Reverse2(Floats(), values), sines, hn::Mul(values, hn::DupEven(angles))), y);
  });
#endif
}

void rope(const RopeRow& a) {
  const auto run = [&]<class T>(Rows<T> y) {
    const T* x = input<T>(a.x);
    for (int64_t first = 0; first < a.width; first += a.head_width) turn_head(a, x + first, y.data + first);
  };
  std::visit(run, a.y);
}

template <class T>
void drop(const DropoutRun a, const T* x) {
  T* y = std::get<Rows<T>>(a.y).data;
  const hn::RebindToUnsigned<Floats> words;
  for_vectors(a.count, [&](auto at) HWY_ATTR {
    const auto counters = hn::Add(hn::Iota(words, 0), hn::Set(words, a.first + static_cast<uint32_t>(at.index)));
    auto hash = hn::Xor(counters, hn::Set(words, a.salt));
    hash = hn::Mul(hn::Xor(hash, hn::ShiftRight<16>(hash)), hn::Set(words, kDropoutFactor1));
    hash = hn::Mul(hn::Xor(hash, hn::ShiftRight<15>(hash)), hn::Set(words, kDropoutFactor2));
    hash = hn::Xor(hash, hn::ShiftRight<15>(hash));
    const auto dropped = hn::RebindMask(Floats(), hn::Lt(hash, hn::Set(words, a.threshold)));
    at.store(hn::IfThenZeroElse(dropped, hn::Mul(at.load(x), splat(a.scale))), y);
  });
}

void dropout(const DropoutRun& a) {
  std::visit([&](auto x) { drop(a, x.data); }, a.x);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(swiglu);
HWY_EXPORT(swiglu_backward);
HWY_EXPORT(rope);
HWY_EXPORT(dropout);

void swiglu(const SwiGluForward& args) { HWY_DYNAMIC_DISPATCH(swiglu)(args); }
void swiglu_backward(const SwiGluBackward& args) { HWY_DYNAMIC_DISPATCH(swiglu_backward)(args); }
void rope(const RopeRow& args) { HWY_DYNAMIC_DISPATCH(rope)(args); }
void dropout(const DropoutRun& args) { HWY_DYNAMIC_DISPATCH(dropout)(args); }

}  // namespace diptych::kernels
#endif
