// Shared by the kernels, and compiled once for each instruction set; hence Highway's toggling guard.
#if defined(DIPTYCH_KERNELS_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DIPTYCH_KERNELS_SIMD_INL_H
#undef DIPTYCH_KERNELS_SIMD_INL_H
#else
#define DIPTYCH_KERNELS_SIMD_INL_H
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <new>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;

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
  const Vec power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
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

// A whole vector's worth of each row, starting at `index`.
struct Whole {
  int64_t index;
  HWY_INLINE Vec load(const float* row) const { return hn::LoadU(Floats(), row + index); }
  HWY_INLINE void store(Vec v, float* row) const { hn::StoreU(v, Floats(), row + index); }
  static HWY_INLINE Vec or_else(Vec v, float /*fill*/) { return v; }
};

// The last `count` values of each row, which do not fill a vector. The other lanes load as zero.
struct Tail {
  int64_t index;
  int64_t count;
  HWY_INLINE Vec load(const float* row) const {
    std::array<float, hn::MaxLanes(Floats())> values{};
    std::copy_n(row + index, count, values.data());
    return hn::LoadU(Floats(), values.data());
  }
  HWY_INLINE void store(Vec v, float* row) const {
    std::array<float, hn::MaxLanes(Floats())> values{};
    hn::StoreU(v, Floats(), values.data());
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

// Aligned working memory, which only grows. It starts as zeros, so what is read but not used is never slow.
class Scratch {
 public:
  float* reserve(size_t size) {
    if (size > capacity_) {
      capacity_ = 0;
      values_ = hwy::AllocateAligned<float>(size);
      if (!values_) throw std::bad_alloc();
      std::fill_n(values_.get(), size, 0.0F);
      capacity_ = size;
    }
    return values_.get();
  }

 private:
  hwy::AlignedFreeUniquePtr<float[]> values_;
  size_t capacity_ = 0;
};

}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
