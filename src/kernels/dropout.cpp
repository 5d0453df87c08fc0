#include "kernels/dropout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dropout.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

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

HWY_EXPORT(dropout);

void dropout(const DropoutRun& args) { HWY_DYNAMIC_DISPATCH(dropout)(args); }

}  // namespace diptych::kernels
#endif
