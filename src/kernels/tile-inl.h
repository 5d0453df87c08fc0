// The innermost part of every fp32 matrix product. Compiled once for each instruction set; hence the toggling guard.
#if defined(DIPTYCH_KERNELS_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DIPTYCH_KERNELS_TILE_INL_H
#undef DIPTYCH_KERNELS_TILE_INL_H
#else
#define DIPTYCH_KERNELS_TILE_INL_H
#endif

#include <utility>

#include "kernels/matmul.h"
#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {

constexpr int64_t kMostTileColumns = 2 * hn::MaxLanes(Floats());
HWY_INLINE int64_t tile_columns() { return 2 * lanes(); }

// The rows of the next tile. The last two share theirs evenly, since a tile of one or two waits on its own sums.
HWY_INLINE int64_t next_tile_rows(int64_t rows_left, int64_t most) {
  return rows_left > most && rows_left < 2 * most ? rows_left / 2 : std::min(rows_left, most);
}

// c = a * b + start, for rows of two whole vectors.
struct Tile {
  int64_t depth;
  const float* a;  // Read a value at a time, so it can have any layout.
  int64_t a_row_step, a_column_step;
  Rows<const float> b;
  Rows<const float> start;  // May be null.
  Rows<float> c;
  const float* ahead;     // Four stretches of `depth` values from here are fetched for a later tile.
  int64_t ahead_gap = 0;  // The values between them.
};

template <int kRows>
HWY_FLATTEN void multiply_tile(const Tile& t) {
  const Whole left{0};
  const Whole right{lanes()};
  Vec l0 = splat(0), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0;  // Scalable vectors cannot form an array.
  Vec r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0;
  const auto for_rows = [&](const auto& body) HWY_ATTR {
    body(0, l0, r0);
    if constexpr (kRows > 1) body(1, l1, r1);
    if constexpr (kRows > 2) body(2, l2, r2);
    if constexpr (kRows > 3) body(3, l3, r3);
    if constexpr (kRows > 4) body(4, l4, r4);
    if constexpr (kRows > 5) body(5, l5, r5);
  };
  const float* a = t.a;
  const float* b = t.b.data;
  const auto step = [&]() HWY_ATTR {
    const Vec b_left = left.load(b);
    const Vec b_right = right.load(b);
    for_rows([&](int64_t i, Vec& l, Vec& r) HWY_ATTR {
      const Vec factor = splat(a[i * t.a_row_step]);
      l = hn::MulAdd(factor, b_left, l);
      r = hn::MulAdd(factor, b_right, r);
    });
    a += t.a_column_step;
    b += t.b.stride;
  };

  for (int64_t i = 0; i < kRows; ++i) prefetch_to_l2(t.c[i]);
  const float* ahead = t.ahead;
  for (int stretch = 0; stretch < 4; ++stretch, ahead += t.ahead_gap + t.depth % kWordsPerLine) {
    for (int64_t line = 0; line < t.depth / kWordsPerLine; ++line, ahead += kWordsPerLine) {
      prefetch_to_l2(ahead);
      step();
      step();
      step();
      step();
    }
  }
  for (int64_t k = 0; k < t.depth % kWordsPerLine; ++k) step();

  const Rows<const float> start = t.start;
  const Rows<float> c = t.c;
  for_rows([&](int64_t i, Vec l, Vec r) HWY_ATTR {
    left.store(start.data != nullptr ? hn::Add(l, left.load(start[i])) : l, c[i]);
    right.store(start.data != nullptr ? hn::Add(r, right.load(start[i])) : r, c[i]);
  });
}

HWY_INLINE void multiply_tile(int64_t rows, const Tile& tile) {
  static constexpr std::array kByRows{multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                      multiply_tile<4>, multiply_tile<5>, multiply_tile<6>};
  static_assert(kByRows.size() == kTileRows);
  kByRows[rows - 1](tile);
}

// A tile at the right edge, where c and start do not have two whole vectors.
inline void multiply_narrow_tile(int64_t rows, int64_t columns, Tile tile) {
  std::array<float, kTileRows * kMostTileColumns> values{};
  const Rows<const float> start = std::exchange(tile.start, {});
  const Rows<float> c = std::exchange(tile.c, {values.data(), kMostTileColumns});
  multiply_tile(rows, tile);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) c[i][j] = tile.c[i][j] + (start.data != nullptr ? start[i][j] : 0);
  }
}

HWY_INLINE void multiply_tile(int64_t rows, int64_t columns, const Tile& tile) {
  columns == tile_columns() ? multiply_tile(rows, tile) : multiply_narrow_tile(rows, columns, tile);
}

// to[j][i] = from[i][j]
inline void transpose(Rows<const float> from, int64_t rows, int64_t columns, Rows<float> to) {
  int64_t whole_rows = 0;
  const int64_t whole_columns = columns / 4 * 4;
#if HWY_TARGET != HWY_SCALAR
  const hn::FixedTag<float, 4> d;
  whole_rows = rows / 4 * 4;
  for (int64_t i = 0; i < whole_rows; i += 4) {
    for (int64_t j = 0; j < whole_columns; j += 4) {
      const auto v0 = hn::LoadU(d, from[i] + j), v1 = hn::LoadU(d, from[i + 1] + j);
      const auto v2 = hn::LoadU(d, from[i + 2] + j), v3 = hn::LoadU(d, from[i + 3] + j);
      const auto low02 = hn::InterleaveLower(d, v0, v2), high02 = hn::InterleaveUpper(d, v0, v2);
      const auto low13 = hn::InterleaveLower(d, v1, v3), high13 = hn::InterleaveUpper(d, v1, v3);
      hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to[j] + i);
      hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to[j + 1] + i);
      hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to[j + 2] + i);
      hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to[j + 3] + i);
    }
  }
#endif
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j) to[j][i] = from[i][j];
  }
}

}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
