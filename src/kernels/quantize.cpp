#include <cmath>
#include <numeric>
#include <vector>

#include "base/random.h"
#include "kernels/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cpp"
#include <hwy/foreach_target.h>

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

// The stage of the transform that pairs lanes `distance` apart.
void mix_lanes(float* values, int64_t length, int32_t distance) {
  const hn::RebindToSigned<Floats> ints;
  const auto lane = hn::Iota(ints, 0);
  const auto partner = hn::IndicesFromVec(Floats(), hn::Xor(lane, hn::Set(ints, distance)));
  const auto is_second = hn::RebindMask(Floats(), hn::TestBit(lane, hn::Set(ints, distance)));
  const Vec sign = hn::IfThenElse(is_second, splat(-1), splat(1));
  for (Whole at{0}; at.index < length; at.index += lanes()) {
    const Vec v = at.load(values);
    at.store(hn::MulAdd(v, sign, hn::TableLookupLanes(v, partner)), values);
  }
}

// The stage that pairs whole vectors.
void mix_vectors(float* values, int64_t length, int64_t distance) {
  for (int64_t i = 0; i < length / 2; i += lanes()) {
    const Whole first{i + (i & -distance)};
    const Whole second{first.index + distance};
    const Vec a = first.load(values);
    const Vec b = second.load(values);
    first.store(hn::Add(a, b), values);
    second.store(hn::Sub(a, b), values);
  }
}

float quantize(const float* row, int64_t depth, int32_t offset, int32_t* words) {
  thread_local Scratch scratch;
  const int64_t length = 4 * words_for(depth);
  const int64_t block = std::gcd(length, kLargestBlock);
  float* values = scratch.reserve(length);
  const float* flips = signs();
  for_vectors(depth, [&](auto at) HWY_ATTR {
    at.store(hn::Mul(at.load(row), Whole{at.index % kLargestBlock}.load(flips)), values);
  });
  std::fill(values + depth, values + length, 0.0F);
  for (int32_t distance = 1; distance < lanes(); distance *= 2) mix_lanes(values, length, distance);
  for (int64_t distance = lanes(); distance < block; distance *= 2) mix_vectors(values, length, distance);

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
    hn::StoreU(hn::DemoteTo(bytes, levels), bytes, reinterpret_cast<int8_t*>(words) + at.index);
  }
  return std::isfinite(sum_of(total)) ? level / std::sqrt(static_cast<float>(block)) : NAN;
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(quantize);

int64_t words_for(int64_t depth) {
  constexpr int64_t kSmallestBlock = 128;  // It divides the widths of all but the smallest models.
  return round_up(depth, kSmallestBlock) / 4;
}

float quantize(const float* row, int64_t depth, int32_t offset, int32_t* words) {
  return HWY_DYNAMIC_DISPATCH(quantize)(row, depth, offset, words);
}

}  // namespace diptych::kernels
#endif
