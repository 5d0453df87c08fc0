#include <cstring>

#include "kernels/levels.h"
#include "kernels/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToSigned<Floats>;
using Ints = hn::Vec<Words>;

// 8 accumulators, 4 vectors of b, 2 of a and 2 products fill the 16 registers of AVX2.
constexpr int64_t kIntegerRows = 4;

// In each lane: sum + a0 . b0 + a1 . b1, over the four bytes of each. Every form gives the same integers.
HWY_INLINE Ints add_products(Ints sum, Ints a0, Ints b0, Ints a1, Ints b1) {
#if HWY_TARGET == HWY_SCALAR || (HWY_MAJOR == 1 && HWY_MINOR == 0)  // These have no products of bytes.
  for (int shift = 0; shift < 32; shift += 8) {
    const auto byte = [&](Ints v) HWY_ATTR { return hn::ShiftRight<24>(hn::ShiftLeftSame(v, shift)); };
    sum = hn::Add(sum, hn::Add(hn::Mul(byte(a0), byte(b0)), hn::Mul(byte(a1), byte(b1))));
  }
  return sum;
#else
  const auto left = [](Ints v) HWY_ATTR { return hn::BitCast(hn::Repartition<uint8_t, Words>(), v); };
  const auto right = [](Ints v) HWY_ATTR { return hn::BitCast(hn::Repartition<int8_t, Words>(), v); };
  if constexpr (HWY_TARGET >= HWY_AVX3 && HWY_TARGET <= HWY_SSSE3) {  // Products in pairs, and no VNNI.
    static_assert(4 * (kLevelOffset + kLargestLevel) * kLargestLevel <= INT16_MAX);
    const hn::Repartition<int16_t, Words> halves;
    const auto fours = hn::Add(hn::SatWidenMulPairwiseAdd(halves, left(a0), right(b0)),
                               hn::SatWidenMulPairwiseAdd(halves, left(a1), right(b1)));
    return hn::Add(sum, hn::WidenMulPairwiseAdd(Words(), fours, hn::Set(halves, 1)));
  } else {
    sum = hn::SumOfMulQuadAccumulate(Words(), left(a0), right(b0), sum);
    return hn::SumOfMulQuadAccumulate(Words(), left(a1), right(b1), sum);
  }
#endif
}

// Two vectors' worth of the columns, from (row, column). Each step fetches from `ahead`, and moves it on.
template <int kRows>
HWY_FLATTEN void multiply_part(const IntegerTile& t, int64_t row, int64_t column, const int8_t* ahead,
                               int64_t ahead_step) {
  const auto load = [](const int32_t* from, int64_t vector)
                        HWY_ATTR { return hn::LoadU(Words(), from + vector * lanes()); };
  Ints l0 = hn::Zero(Words()), l1 = l0, l2 = l0, l3 = l0, r0 = l0, r1 = l0, r2 = l0, r3 = l0;
  const auto for_rows = [&](const auto& body) HWY_ATTR {
    body(0, l0, r0);
    if constexpr (kRows > 1) body(1, l1, r1);
    if constexpr (kRows > 2) body(2, l2, r2);
    if constexpr (kRows > 3) body(3, l3, r3);
  };

  const Rows<const int8_t> a = t.a.from(row);
  const auto spread = [&](int64_t i, int64_t k) HWY_ATTR {
    int32_t word = 0;
    std::memcpy(&word, a[i] + k, sizeof(word));
    return hn::Set(Words(), word);
  };
  const int32_t* b = reinterpret_cast<const int32_t*>(t.b) + column;
  for (int64_t k = 0, depth = t.depth; k < depth; k += 8, b += 2 * kTileSide, ahead += ahead_step) {
    prefetch_to_l2(ahead);
    const Ints left0 = load(b, 0), right0 = load(b, 1), left1 = load(b + kTileSide, 0), right1 = load(b + kTileSide, 1);
    for_rows([&](int64_t i, Ints& l, Ints& r) HWY_ATTR {
      const Ints a0 = spread(i, k), a1 = spread(i, k + 4);
      l = add_products(l, a0, left0, a1, left1);
      r = add_products(r, a0, right0, a1, right1);
    });
  }

  const Rows<int32_t> c = t.c.from(row, column);
  const bool accumulate = t.accumulate;
  for_rows([&](int64_t i, Ints l, Ints r) HWY_ATTR {
    hn::StoreU(accumulate ? hn::Add(l, load(c[i], 0)) : l, Words(), c[i]);
    hn::StoreU(accumulate ? hn::Add(r, load(c[i], 1)) : r, Words(), c[i] + lanes());
  });
}

void multiply_integer_tile(const IntegerTile& t) {
  static constexpr std::array kByRows{multiply_part<1>, multiply_part<2>, multiply_part<3>, multiply_part<4>};
  // The fetching is spread over all parts, each of which takes depth / 8 steps.
  const int64_t parts = ceil_div(t.rows, kIntegerRows) * t.columns / tile_columns();
  const int64_t ahead_step = std::min<int64_t>(ceil_div(8 * kTileSide, parts), 4 * kWordsPerLine);
  const int8_t* ahead = t.ahead;
  for (int64_t i = 0, rows = 0; i < t.rows; i += rows) {
    rows = next_tile_rows(t.rows - i, kIntegerRows);
    for (int64_t j = 0; j < t.columns; j += tile_columns(), ahead += ahead_step * t.depth / 8) {
      kByRows[rows - 1](t, i, j, ahead, ahead_step);
    }
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(multiply_integer_tile);

void multiply_integer_tile(const IntegerTile& tile) { HWY_DYNAMIC_DISPATCH(multiply_integer_tile)(tile); }

}  // namespace diptych::kernels
#endif
