#include "kernels/tiles.h"

#include <cstring>

#include "kernels/levels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tiles.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tile-inl.h"

// The tiles of processors without matrix units, in bf16 and in int8, and then the packing that all tiles need.
HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

// So much of the depth is widened at a time, which is 64 KB of the right factor.
constexpr int64_t kDepthAtOnce = 256;

// Into panels of `width` columns, for the fp32 tile.
HWY_FLATTEN void widen_panel(const Bf16* panel, int64_t depth, int64_t columns, int64_t width, float* to) {
  for (int64_t first = 0; first < columns; first += width) {
    for (int64_t k = 0; k < depth; k += 2) {
      for (int64_t j = 0; j < width; j += lanes()) {
        const auto pairs = hn::LoadU(Bits(), reinterpret_cast<const uint32_t*>(panel + k * kTileSide) + first + j);
        float* even = to + first * depth + k * width + j;
        store_vector(hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs)), even);
        store_vector(hn::BitCast(Floats(), hn::And(pairs, hn::Set(Bits(), 0xffff0000))), even + width);
      }
    }
  }
}

void multiply_bf16_tile(const Bf16Tile& t) {
  thread_local Scratch<float> scratch;
  const int64_t width = tile_columns();
  float* const panels = scratch.reserve((kTileSide + kTileRows) * kDepthAtOnce);
  const Rows<float> a{panels + kTileSide * kDepthAtOnce, kDepthAtOnce};
  for (int64_t k = 0; k < t.depth; k += kDepthAtOnce) {
    const int64_t depth = std::min(kDepthAtOnce, t.depth - k);
    widen_panel(t.b + k * kTileSide, depth, t.columns, width, panels);
    const auto* ahead = reinterpret_cast<const float*>(t.ahead + k * kTileSide);
    for (int64_t i = 0, rows = 0, number = 0; i < t.rows; i += rows, ++number) {
      rows = next_tile_rows(t.rows - i, kTileRows);
      for (int64_t row = 0; row < rows; ++row) {
        for_vectors(depth, [&](auto at) HWY_ATTR { at.store(at.load(t.a[i + row] + k), a[row]); });
      }
      for (int64_t j = 0, columns = 0; j < t.columns; j += columns) {
        columns = next_tile_columns(t.columns - j);
        const Rows<float> c = t.c.from(i, j);
        multiply_tile(rows, columns,
                      {.depth = depth,
                       .a = a.data,
                       .a_row_step = a.stride,
                       .a_column_step = 1,
                       .b = {panels + j * depth, width},
                       .panel_step = width * depth,
                       .start = t.accumulate || k > 0 ? c.as_const() : Rows<const float>{},
                       .c = c,
                       .ahead = ahead + std::min<int64_t>(number, 7) * kStretchesPerPanel * depth});
      }
    }
  }
}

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

// To a matrix unit, two neighbours along the depth are one 32-bit word. Every layout comes from making such pairs, and
// transposing them.
#if HWY_TARGET != HWY_SCALAR
#if HWY_ARCH_X86
using Pairs = hn::CappedTag<uint32_t, 16>;
#else
using Pairs = hn::FixedTag<uint32_t, 4>;
#endif

// Four pairs from every fourth row. Loading them into place is cheaper than shuffling across 128-bit blocks.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const Bf16* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::BitCast(d, hn::LoadU(hn::Repartition<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from)));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + hn::MaxLanes(half) * stride, stride),
                       load_blocks(half, from, stride));
  }
}

// A vector's worth of rows by four pairs.
HWY_INLINE void transpose_block(Rows<const Bf16> from, Rows<Bf16> to) {
  const Pairs d;
  const hn::Repartition<uint16_t, Pairs> halves;
  const auto load = [&](int64_t row) HWY_ATTR { return load_blocks(d, from[row], from.stride); };
  const auto store = [&](auto v, int64_t row)
                         HWY_ATTR { hn::StoreU(hn::BitCast(halves, v), halves, reinterpret_cast<uint16_t*>(to[row])); };
  const auto v0 = load(0), v1 = load(1), v2 = load(2), v3 = load(3);
  const auto low02 = hn::InterleaveLower(d, v0, v2), high02 = hn::InterleaveUpper(d, v0, v2);
  const auto low13 = hn::InterleaveLower(d, v1, v3), high13 = hn::InterleaveUpper(d, v1, v3);
  store(hn::InterleaveLower(d, low02, low13), 0);
  store(hn::InterleaveUpper(d, low02, low13), 1);
  store(hn::InterleaveLower(d, high02, high13), 2);
  store(hn::InterleaveUpper(d, high02, high13), 3);
}
#endif

// Pair j of row i becomes pair i of row j.
HWY_FLATTEN void transpose_pairs(Rows<const Bf16> from, int64_t rows, int64_t pairs, Rows<Bf16> to) {
  int64_t whole_rows = 0;
  const int64_t whole_pairs = pairs / 4 * 4;
#if HWY_TARGET != HWY_SCALAR
  constexpr auto kRows = static_cast<int64_t>(hn::MaxLanes(Pairs()));
  whole_rows = rows / kRows * kRows;
  for (int64_t i = 0; i < whole_rows; i += kRows) {
    for (int64_t j = 0; j < whole_pairs; j += 4) {
      transpose_block({from[i] + 2 * j, from.stride}, {to[j] + 2 * i, to.stride});
    }
  }
#endif
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_pairs : 0; j < pairs; ++j) {
      std::memcpy(to[j] + 2 * i, from[i] + 2 * j, 2 * sizeof(Bf16));
    }
  }
}

// Interleaves each two rows of `from`, into panels that lie `panel_size` values apart. An odd last row is left out.
HWY_FLATTEN void pair_rows(Rows<const Bf16> from, int64_t rows, int64_t columns, Bf16* panels, int64_t panel_size) {
  constexpr int64_t kRowsAhead = 48;  // Rows are up to pages apart, so the processor does not foresee them.
  for (int64_t k = 0; k + 1 < rows; k += 2) {
    for (int64_t first = 0; first < columns; first += kTileSide) {
      const Bf16 *even = from[k] + first, *odd = from[k + 1] + first;
      for (const int64_t j : {int64_t{0}, kTileSide / 2}) {
        prefetch_to_l2(even + kRowsAhead * from.stride + j);
        prefetch_to_l2(odd + kRowsAhead * from.stride + j);
      }
      Bf16* to = panels + first / kTileSide * panel_size + k * kTileSide;
      const int64_t count = std::min(kTileSide, columns - first);
      int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
      for (const hn::Repartition<uint16_t, Bits> halves; j + lanes() <= count; j += lanes()) {
        const auto pairs = hn::Or(load_bits(even + j), hn::ShiftLeft<16>(load_bits(odd + j)));
        hn::StoreU(hn::BitCast(halves, pairs), halves, reinterpret_cast<uint16_t*>(to + 2 * j));
      }
#endif
      for (; j < count; ++j) {
        to[2 * j] = even[j];
        to[2 * j + 1] = odd[j];
      }
    }
  }
}

void pack_panels(const FactorOf<Bf16> b, int64_t depth, int64_t columns, Bf16* panels) {
  const int64_t size = round_up(depth, kDepthStep<Bf16>) * kTileSide;
  const int64_t even_depth = depth / 2 * 2;
  for (int64_t first = 0; first < columns; first += kTileSide) {
    Bf16* panel = panels + first / kTileSide * size;
    const int64_t count = std::min(kTileSide, columns - first);
    std::fill(panel + (count < kTileSide ? 0 : even_depth * kTileSide), panel + size, Bf16{});
    for (int64_t j = 0; even_depth < depth && j < count; ++j) {
      panel[even_depth * kTileSide + 2 * j] = *b.from(even_depth, first + j).data;
    }
    if (b.column_step != 1)
      transpose_pairs({b.from(0, first).data, b.column_step}, count, depth / 2, {panel, 2 * kTileSide});
  }
  if (b.column_step == 1) pair_rows({b.data, b.row_step}, depth, columns, panels, size);
}

void pack_rows(const FactorOf<Bf16> a, int64_t rows, int64_t depth, Rows<Bf16> to) {
  const int64_t padded = round_up(depth, kDepthStep<Bf16>);
  if (a.column_step == 1) {
    for (int64_t i = 0; i < rows; ++i) std::fill(std::copy_n(a.from(i, 0).data, depth, to[i]), to[i] + padded, Bf16{});
    return;
  }
  constexpr int64_t kDepthAtOnce = 128;  // The panel between the two steps then stays in the L1 cache.
  alignas(64) std::array<Bf16, kDepthAtOnce * kTileSide> panel;
  for (int64_t i = 0; i < rows; i += kTileSide) {
    for (int64_t k = 0; k < depth; k += kDepthAtOnce) {
      const int64_t count = std::min(kTileSide, rows - i);
      HWY_NAMESPACE::pack_panels(a.from(i, k).transposed(), std::min(kDepthAtOnce, depth - k), count, panel.data());
      transpose_pairs({panel.data(), 2 * kTileSide}, std::min(kDepthAtOnce, padded - k) / 2, count, to.from(i, k));
    }
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(multiply_bf16_tile);
HWY_EXPORT(multiply_integer_tile);
HWY_EXPORT(pack_panels);
HWY_EXPORT(pack_rows);

void multiply_bf16_tile(const Bf16Tile& tile) { HWY_DYNAMIC_DISPATCH(multiply_bf16_tile)(tile); }
void multiply_integer_tile(const IntegerTile& tile) { HWY_DYNAMIC_DISPATCH(multiply_integer_tile)(tile); }

void pack_panels(FactorOf<Bf16> b, int64_t depth, int64_t columns, Bf16* panels) {
  HWY_DYNAMIC_DISPATCH(pack_panels)(b, depth, columns, panels);
}

void pack_rows(FactorOf<Bf16> a, int64_t rows, int64_t depth, Rows<Bf16> to) {
  HWY_DYNAMIC_DISPATCH(pack_rows)(a, rows, depth, to);
}

}  // namespace diptych::kernels
#endif
