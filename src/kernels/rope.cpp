#include "kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rope.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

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
    const T* x = std::get<Rows<const T>>(a.x).data;
    for (int64_t first = 0; first < a.width; first += a.head_width) turn_head(a, x + first, y.data + first);
  };
  std::visit(run, a.y);
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(rope);

void rope(const RopeRow& args) { HWY_DYNAMIC_DISPATCH(rope)(args); }

}  // namespace diptych::kernels
#endif
