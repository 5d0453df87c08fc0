#include "kernels/levels.h"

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
  const auto is_second = hn::RebindMask(Floats(), hn::TestBit(lane, hn::Set(ints, kDistance)));
  return hn::MulAdd(v, hn::IfThenElse(is_second, splat(-1), splat(1)), hn::TableLookupLanes(v, partner));
}

// The stage that pairs values `distance` apart, which is a whole number of vectors; if kTwo, and the next stage too.
template <bool kTwo>
void mix_vectors(float* values, int64_t length, int64_t distance) {
  constexpr int64_t kWays = kTwo ? 4 : 2;
  for (int64_t i = 0; i < length / kWays; i += lanes()) {
    const Whole at{i + (kWays - 1) * (i & -distance)};
    const Rows<float> way{values, distance};
    const Vec sum = hn::Add(at.load(way[0]), at.load(way[1]));
    const Vec difference = hn::Sub(at.load(way[0]), at.load(way[1]));
    if constexpr (kTwo) {
      const Vec next_sum = hn::Add(at.load(way[2]), at.load(way[3]));
      const Vec next_difference = hn::Sub(at.load(way[2]), at.load(way[3]));
      at.store(hn::Add(sum, next_sum), way[0]);
      at.store(hn::Add(difference, next_difference), way[1]);
      at.store(hn::Sub(sum, next_sum), way[2]);
      at.store(hn::Sub(difference, next_difference), way[3]);
    } else {
      at.store(sum, way[0]);
      at.store(difference, way[1]);
    }
  }
}

template <class T>
HWY_FLATTEN float round_row(const T* row, int64_t depth, int32_t offset, int8_t* to) {
  thread_local Scratch<float> scratch;
  const int64_t length = levels_for(depth);
  const int64_t block = std::gcd(length, kLargestBlock);
  float* values = scratch.reserve(length);
  const float* flips = signs();
  for_vectors(depth, [&](auto at) HWY_ATTR {
    static_assert(hn::MaxLanes(Floats()) <= 64);
    prefetch_to_l2(row + depth + at.index);
    const Vec flipped = hn::Mul(at.load(row), Whole{at.index & (kLargestBlock - 1)}.load(flips));
    const Vec mixed = mix_lanes<4>(mix_lanes<2>(mix_lanes<1>(flipped)));
    Whole{at.index}.store(mix_lanes<32>(mix_lanes<16>(mix_lanes<8>(mixed))), values);
  });
  std::fill(values + round_up(depth, lanes()), values + length, 0.0F);
  int64_t distance = lanes();
  for (; 2 * distance < block; distance *= 4) mix_vectors<true>(values, length, distance);
  if (distance < block) mix_vectors<false>(values, length, distance);

  Vec peaks = splat(0);
  Vec total = splat(0);  // A maximum may lose a NaN, and a sum does not.
  for (Whole at{0}; at.index < length; at.index += 2 * lanes()) {
    const Vec a = at.load(values);
    const Vec b = at.load(values + lanes());
    peaks = hn::Max(peaks, hn::Max(hn::Abs(a), hn::Abs(b)));
    total = hn::Add(total, hn::Add(a, b));
  }
  const float level = std::max(max_of(peaks) / kLargestLevel, std::numeric_limits<float>::min());

  const hn::RebindToSigned<Floats> ints;
  const hn::Rebind<int8_t, Floats> bytes;
  for (Whole at{0}; at.index < length; at.index += lanes()) {
    const auto levels = hn::Add(hn::NearestInt(hn::Mul(at.load(values), splat(1 / level))), hn::Set(ints, offset));
    hn::StoreU(hn::DemoteTo(bytes, levels), bytes, to + at.index);
  }
  return std::isfinite(sum_of(total)) ? level / std::sqrt(static_cast<float>(block)) : NAN;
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
