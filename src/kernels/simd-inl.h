// Shared by the kernels, and compiled once for each instruction set; hence Highway's toggling guard.
#if defined(DIPTYCH_KERNELS_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DIPTYCH_KERNELS_SIMD_INL_H
#undef DIPTYCH_KERNELS_SIMD_INL_H
#else
#define DIPTYCH_KERNELS_SIMD_INL_H
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <new>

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
  const Vec least = splat(-87);
  return hn::IfThenElse(hn::Gt(x, least), hn::Exp(Floats(), hn::Max(x, least)), hn::IfThenElseZero(hn::IsNaN(x), x));
}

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
