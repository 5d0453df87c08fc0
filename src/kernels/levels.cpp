#include "kernels/levels.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/levels.cpp"
#include <hwy/foreach_target.h>

#include <cstring>

#include "base/multiples.h"
#include "kernels/simd-inl.h"

// The rotation flips fixed random signs, and then takes the Walsh-Hadamard transform of each block of a row. Without
// the signs, what the values have in common would gather in one of them.
HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kLargestBlock = 256;  // An outlier shrinks to a sixteenth.

const float* signs() {
  static const std::vector<float> values = [] {
    Random random(Draw::kRotation, {});
    std::vector<float> drawn(kLargestBlock);
    for (float& sign : drawn) sign = random.below(2) == 0 ? 1 : -1;
    return drawn;
  }();
  return values.data();
}

// The stage of the transform that pairs lanes kDistance apart, if a vector has so many.
template <int32_t kDistance>
HWY_INLINE Vec mix_lanes(Vec v) {
  if (kDistance >= lanes()) return v;
  const hn::RebindToSigned<Floats> ints;
  const auto lane = hn::Iota(ints, 0);
  const auto partner = hn::IndicesFromVec(Floats(), hn::Xor(lane, hn::Set(ints, kDistance)));
  const auto sign_bit =
      hn::ShiftLeft<31 - std::countr_zero(uint32_t{kDistance})>(hn::And(lane, hn::Set(ints, kDistance)));
  return hn::MulAdd(v, hn::Or(splat(1), hn::BitCast(Floats(), sign_bit)), hn::TableLookupLanes(v, partner));
}

HWY_INLINE Vec mix_all_lanes(Vec v) { return mix_lanes<8>(mix_lanes<4>(mix_lanes<2>(mix_lanes<1>(v)))); }

// The stage that pairs values `distance` apart, which is a whole number of vectors; if kTwo, and the next stage too.
// `load(index)` gives what goes in, and `store(vector, index)` takes what comes out.
template <bool kTwo, class Load, class Store>
HWY_INLINE void mix_vectors(int64_t length, int64_t distance, const Load& load, const Store& store) {
  constexpr int64_t kWays = kTwo ? 4 : 2;
  for (int64_t i = 0; i < length / kWays; i += lanes()) {
    const int64_t first = i + (kWays - 1) * (i & -distance);
    const Vec a = load(first), b = load(first + distance);
    const Vec sum = hn::Add(a, b), difference = hn::Sub(a, b);
    if constexpr (kTwo) {
      const Vec c = load(first + 2 * distance), d = load(first + 3 * distance);
      const Vec next_sum = hn::Add(c, d), next_difference = hn::Sub(c, d);
      store(hn::Add(sum, next_sum), first);
      store(hn::Add(difference, next_difference), first + distance);
      store(hn::Sub(sum, next_sum), first + 2 * distance);
      store(hn::Sub(difference, next_difference), first + 3 * distance);
    } else {
      store(sum, first);
      store(difference, first + distance);
    }
  }
}

// Returns the largest magnitude among the results, which is not finite if any of them is not.
template <class T>
HWY_INLINE float rotate(const T* row, int64_t length, int64_t block, float* values) {
  HWY_ASSERT(lanes() <= 16);
  const float* flips = signs();
  const auto from_row = [&](int64_t i) HWY_ATTR {
    prefetch_to_l2(row + length + i);
    return mix_all_lanes(hn::Mul(load_vector(row + i), load_vector(flips + (i & (kLargestBlock - 1)))));
  };
  const auto load = [&](int64_t i) HWY_ATTR { return load_vector(values + i); };
  const auto store = [&](Vec v, int64_t i) HWY_ATTR { store_vector(v, values + i); };
  const hn::RebindToSigned<Floats> ints;
  auto peaks = hn::Zero(ints);  // As integers, magnitudes keep their order, and a NaN is the largest.
  const auto store_last = [&](Vec v, int64_t i) HWY_ATTR {
    store(v, i);
    peaks = hn::Max(peaks, hn::BitCast(ints, hn::Abs(v)));
  };
  mix_vectors<true>(length, lanes(), from_row, store);
  int64_t distance = 4 * lanes();
  for (; 4 * distance < block; distance *= 4) mix_vectors<true>(length, distance, load, store);
  if (2 * distance < block) {
    mix_vectors<true>(length, distance, load, store_last);
  } else {
    mix_vectors<false>(length, distance, load, store_last);
  }
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(ints, peaks)));
}

template <class T>
HWY_FLATTEN float round_row(const T* row, int64_t depth, int32_t offset, int8_t* to) {
  thread_local Scratch<float> scratch;
  const int64_t length = levels_for(depth);
  const int64_t block = std::gcd(length, kLargestBlock);
  float* values = scratch.reserve(length);
  if (depth < length) {
    for_vectors(depth, [&](auto at) HWY_ATTR { at.store(at.load(row), values); });
    std::fill(values + depth, values + length, 0.0F);
  }
  const float peak = depth < length ? rotate(values, length, block, values) : rotate(row, length, block, values);
  const float level = std::max(peak / kLargestLevel, std::numeric_limits<float>::min());

  // Adding this rounds to a whole number, and leaves it in the lowest bits.
  const Vec shift = splat(0x1.8p23F + static_cast<float>(offset));
  const hn::Rebind<uint8_t, Floats> bytes;
  for (int64_t i = 0; i < length; i += lanes()) {
    const auto levels = hn::BitCast(Bits(), hn::MulAdd(load_vector(values + i), splat(1 / level), shift));
    hn::StoreU(hn::TruncateTo(bytes, levels), bytes, reinterpret_cast<uint8_t*>(to + i));
  }
  return std::isfinite(peak) ? level / std::sqrt(static_cast<float>(block)) : NAN;
}

float quantize(const InputRows& rows, int64_t depth, int32_t offset, int8_t* levels) {
  return std::visit([&](auto typed) { return round_row(typed.data, depth, offset, levels); }, rows);
}

HWY_FLATTEN void dequantize(const Dequantization d) {
  const hn::RebindToSigned<Floats> ints;
  for (int64_t i = 0; i < d.rows; ++i) {
    float level = 0;
    std::memcpy(&level, d.a[i] + levels_for(d.depth), sizeof(level));
    for (int64_t j = 0; j < d.columns; j += lanes()) {
      const Vec sum = hn::ConvertTo(Floats(), hn::Sub(hn::LoadU(ints, d.sums[i] + j), hn::LoadU(ints, d.b.excess + j)));
      const Vec value = hn::Mul(sum, hn::Mul(load_vector(d.b.scales + j), splat(level)));
      hn::StoreU(hn::BitCast(ints, value), ints, d.sums[i] + j);
    }
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(quantize);
HWY_EXPORT(dequantize);

int64_t levels_for(int64_t depth) {
  constexpr int64_t kSmallestBlock = 128;  // It divides the widths of all but the smallest models.
  return round_up(depth, kSmallestBlock);
}

float quantize(const InputRows& rows, int64_t depth, int32_t offset, int8_t* levels) {
  return HWY_DYNAMIC_DISPATCH(quantize)(rows, depth, offset, levels);
}

void quantize_left_row(const InputRows& rows, int64_t depth, int8_t* to) {
  const float level = quantize(rows, depth, kLevelOffset, to);
  std::memcpy(to + levels_for(depth), &level, sizeof(level));
}

Rows<float> dequantize(const Dequantization& args) {
  HWY_DYNAMIC_DISPATCH(dequantize)(args);
  return {reinterpret_cast<float*>(args.sums.data), args.sums.stride};
}

}  // namespace diptych::kernels
#endif
