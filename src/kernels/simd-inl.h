// Shared by the kernels, and compiled once for each instruction set; hence Highway's toggling guard.
#if defined(DIPTYCH_KERNELS_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DIPTYCH_KERNELS_SIMD_INL_H
#undef DIPTYCH_KERNELS_SIMD_INL_H
#else
#define DIPTYCH_KERNELS_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numbers>

#include "kernels/rows.h"
#include "kernels/scratch.h"

#define DIPTYCH_TARGET_IS_AVX512 (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3)

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
using Bits = hn::RebindToUnsigned<Floats>;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Floats())); }
HWY_INLINE Vec splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE float sum_of(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
HWY_INLINE float max_of(Vec v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }

// For x <= 0. Below -87 the result would be subnormal, which is slow and counts for nothing. NaN stays NaN.
HWY_INLINE Vec exp_of_negative(Vec x) {
  // exp(x) = 2^n exp(rest). Adding kShift rounds to a whole n, and leaves the exponent of 2^n in the lowest bits.
  constexpr float kShift = 0x1.8p23F + 127;
  const Vec shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kShift));
  const Vec n = hn::Sub(shifted, splat(kShift));
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Bits(), shifted)));
  constexpr float kCoarseLn2 = 355.0F / 512;  // So few bits that n times it is exact.
  const Vec rest = hn::NegMulAdd(n, splat(std::numbers::ln2 - kCoarseLn2), hn::NegMulAdd(n, splat(kCoarseLn2), x));
  // Fitted on |rest| <= ln(2) / 2, to a relative error of 4e-9.
  Vec series = hn::MulAdd(splat(0.00138146104F), rest, splat(0.00836871099F));
  series = hn::MulAdd(series, rest, splat(0.041668389F));
  series = hn::MulAdd(series, rest, splat(0.166665211F));
  series = hn::MulAdd(series, rest, splat(0.49999994F));
  series = hn::MulAdd(hn::MulAdd(series, rest, splat(1)), rest, splat(1));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power));
}

constexpr int64_t kWordsPerLine = 16;
HWY_INLINE void prefetch_to_l2(const void* address) { __builtin_prefetch(address, 0, 2); }

// Each value in the lower half of a lane.
HWY_INLINE hn::Vec<Bits> load_bits(const Bf16* from) {
  return hn::PromoteTo(Bits(), hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(from)));
}

HWY_INLINE Vec load_vector(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE Vec load_vector(const Bf16* from) { return hn::BitCast(Floats(), hn::ShiftLeft<16>(load_bits(from))); }
HWY_INLINE Vec load_vector(const int8_t* from) {
  return hn::ConvertTo(Floats(),
                       hn::PromoteTo(hn::RebindToSigned<Floats>(), hn::LoadU(hn::Rebind<int8_t, Floats>(), from)));
}
HWY_INLINE void store_vector(Vec v, float* to) { hn::StoreU(v, Floats(), to); }

// To nearest even, as PyTorch rounds. Highway's own conversion truncates in the versions that Debian 12 has.
HWY_INLINE void store_vector(Vec v, Bf16* to) {
#if DIPTYCH_TARGET_IS_AVX512
  // Highway has this instruction only in two more targets, one for each maker. It rounds subnormal values to zero.
  if (HWY_LIKELY(__builtin_cpu_supports("avx512bf16"))) {
    __m256i rounded;
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(v.raw));
    std::memcpy(to, &rounded, sizeof(rounded));
    return;
  }
#endif
  const auto bits = hn::BitCast(Bits(), v);
  const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Bits(), 1));
  const auto nearest = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(Bits(), 0x7fff)), is_odd));
  const auto kept = hn::IfThenElse(hn::RebindMask(Bits(), hn::IsNaN(v)), hn::Set(Bits(), 0x7fc0), nearest);
  const hn::Rebind<uint16_t, Floats> halves;
  hn::StoreU(hn::TruncateTo(halves, kept), halves, reinterpret_cast<uint16_t*>(to));
}

// A whole vector's worth of each row, starting at `index`.
struct Whole {
  int64_t index;
  template <class T>
  HWY_INLINE Vec load(const T* row) const {
    return load_vector(row + index);
  }
  template <class T>
  HWY_INLINE void store(Vec v, T* row) const {
    store_vector(v, row + index);
  }
  static HWY_INLINE Vec or_else(Vec v, float /*fill*/) { return v; }
};

// The last `count` values of each row, which do not fill a vector. The other lanes load as zero.
struct Tail {
  int64_t index;
  int64_t count;
  template <class T>
  HWY_INLINE Vec load(const T* row) const {
    std::array<T, hn::MaxLanes(Floats())> values{};
    std::copy_n(row + index, count, values.data());
    return load_vector(values.data());
  }
  template <class T>
  HWY_INLINE void store(Vec v, T* row) const {
    std::array<T, hn::MaxLanes(Floats())> values{};
    store_vector(v, values.data());
    std::copy_n(values.data(), count, row + index);
  }
  // Puts `fill` in the lanes past the end, ahead of a reduction.
  HWY_INLINE Vec or_else(Vec v, float fill) const {
    return hn::IfThenElse(hn::FirstN(Floats(), count), v, splat(fill));
  }
};

// Calls `body(at)` with a Whole or a Tail for each stretch of a row, so that a loop is written once.
template <class Body>
HWY_INLINE void for_vectors(int64_t length, const Body& body) {
  int64_t index = 0;
  for (; index + lanes() <= length; index += lanes()) body(Whole{index});
  if (index < length) body(Tail{index, length - index});
}

// The sum of `term(at)` over a row, where a Tail's term is zero past the end. Four sums hide the latency of adding.
template <class Term>
HWY_INLINE float sum_over(int64_t length, const Term& term) {
  Vec a = splat(0), b = a, c = a, d = a;
  int64_t index = 0;
  for (; index + 4 * lanes() <= length; index += 4 * lanes()) {
    a = hn::Add(a, term(Whole{index}));
    b = hn::Add(b, term(Whole{index + lanes()}));
    c = hn::Add(c, term(Whole{index + 2 * lanes()}));
    d = hn::Add(d, term(Whole{index + 3 * lanes()}));
  }
  for (; index + lanes() <= length; index += lanes()) a = hn::Add(a, term(Whole{index}));
  if (index < length) b = hn::Add(b, term(Tail{index, length - index}));
  return sum_of(hn::Add(hn::Add(a, b), hn::Add(c, d)));
}

}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
