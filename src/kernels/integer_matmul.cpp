#include "kernels/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer_matmul.cpp"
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

// The tile of c at (row, column). 8 * words values from `ahead` are fetched for a later one.
template <int kRows>
HWY_FLATTEN void multiply_integer_tile(const IntegerProduct& p, int64_t row, int64_t column, const int32_t* ahead) {
  const auto load = [](const int32_t* from, int64_t vector)
                        HWY_ATTR { return hn::LoadU(Words(), from + vector * lanes()); };
  Ints l0 = hn::Neg(load(p.b_excess + column, 0)), l1 = l0, l2 = l0, l3 = l0;
  Ints r0 = hn::Neg(load(p.b_excess + column, 1)), r1 = r0, r2 = r0, r3 = r0;
  const auto for_rows = [&](const auto& body) HWY_ATTR {
    body(0, l0, r0);
    if constexpr (kRows > 1) body(1, l1, r1);
    if constexpr (kRows > 2) body(2, l2, r2);
    if constexpr (kRows > 3) body(3, l3, r3);
  };

  const Rows<const int32_t> a{p.a + row * p.words, p.words};
  const int32_t* b = p.b + column * p.words;
  for (int64_t k = 0; k < a.stride; k += 2, b += 4 * lanes(), ahead += kWordsPerLine) {
    prefetch_to_l2(ahead);
    const Ints left0 = load(b, 0), right0 = load(b, 1), left1 = load(b, 2), right1 = load(b, 3);
    for_rows([&](int64_t i, Ints& l, Ints& r) HWY_ATTR {
      const Ints a0 = hn::Set(Words(), a[i][k]), a1 = hn::Set(Words(), a[i][k + 1]);
      l = add_products(l, a0, left0, a1, left1);
      r = add_products(r, a0, right0, a1, right1);
    });
  }

  std::array<int32_t, kIntegerRows * kMostTileColumns> sums;
  for_rows([&](int64_t i, Ints l, Ints r) HWY_ATTR {
    hn::StoreU(l, Words(), &sums[i * tile_columns()]);
    hn::StoreU(r, Words(), &sums[i * tile_columns() + lanes()]);
  });
  for_vectors(std::min(tile_columns(), p.columns - column), [&](auto at) HWY_ATTR {
    const Vec b_scale = at.load(p.b_scales + column);
    const Vec bias = p.bias != nullptr ? at.load(p.bias + column) : splat(0);
    for (int64_t i = 0; i < kRows; ++i) {
      const Vec sum = hn::ConvertTo(Floats(), load(&sums[i * tile_columns() + at.index], 0));
      at.store(hn::MulAdd(sum, hn::Mul(b_scale, splat(p.a_scales[row + i])), bias), p.c[row + i] + column);
    }
  });
}

void multiply_integer_blocks(const IntegerProduct& p) {
  static constexpr std::array kByRows{multiply_integer_tile<1>, multiply_integer_tile<2>, multiply_integer_tile<3>,
                                      multiply_integer_tile<4>};
  const int64_t width = tile_columns();
  const bool streaming = p.rows < kFewRows;
  const int64_t block_columns = streaming ? width : round_up(kBlockColumns, width);
  for (int64_t first = 0; first < p.columns; first += block_columns) {
    for (int64_t i = 0, rows = 0, number = 0; i < p.rows; i += rows, ++number) {
      rows = next_tile_rows(p.rows - i, kIntegerRows);
      const int32_t* ahead =
          streaming ? p.b + (first + width + std::min(8 * number, width - 8)) * p.words : p.a + (i + rows) * p.words;
      for (int64_t j = first; j < std::min(first + block_columns, p.columns); j += width) {
        kByRows[rows - 1](p, i, j, ahead);
      }
    }
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(multiply_integer_blocks);

void multiply_integers(const IntegerProduct& args) { HWY_DYNAMIC_DISPATCH(multiply_integer_blocks)(args); }

}  // namespace diptych::kernels
#endif
