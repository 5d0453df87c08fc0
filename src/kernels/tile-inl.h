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

// AVX-512 has the registers for a wide tile, of two panels. It makes 24 products from ten loads, not 12 from eight.
constexpr int kMostPanels = DIPTYCH_TARGET_IS_AVX512 ? 2 : 1;
HWY_INLINE int64_t wide_tile_columns() { return kMostPanels * tile_columns(); }

HWY_INLINE int64_t next_tile_columns(int64_t columns_left) {
  return columns_left >= wide_tile_columns() ? wide_tile_columns() : std::min(columns_left, tile_columns());
}

// The rows of the next tile. The last two share theirs evenly, since a tile of one or two waits on its own sums.
HWY_INLINE int64_t next_tile_rows(int64_t rows_left, int64_t most) {
  return rows_left > most && rows_left < 2 * most ? rows_left / 2 : std::min(rows_left, most);
}

constexpr int64_t kStretchesPerPanel = 4;

// c = a * b + start, for rows of two whole vectors in each panel.
struct Tile {
  int64_t depth;
  const float* a;  // Read a value at a time, so it can have any layout.
  int64_t a_row_step, a_column_step;
  Rows<const float> b;
  int64_t panel_step = 0;   // From a value of b to the one in its place in the second panel.
  Rows<const float> start;  // May be null.
  Rows<float> c;
  const float* ahead;     // Stretches of `depth` values from here are fetched for a later tile.
  int64_t ahead_gap = 0;  // The values between them.
};

template <int kRows, int kPanels>
HWY_FLATTEN void multiply_tile(const Tile& t) {
  Vec w0 = splat(0), w1 = w0, w2 = w0, w3 = w0, w4 = w0, w5 = w0;  // Scalable vectors cannot form an array.
  Vec x0 = w0, x1 = w0, x2 = w0, x3 = w0, x4 = w0, x5 = w0;
  Vec y0 = w0, y1 = w0, y2 = w0, y3 = w0, y4 = w0, y5 = w0;  // The second panel's.
  Vec z0 = w0, z1 = w0, z2 = w0, z3 = w0, z4 = w0, z5 = w0;
  const auto for_rows = [&](const auto& body) HWY_ATTR {
    body(0, w0, x0, y0, z0);
    if constexpr (kRows > 1) body(1, w1, x1, y1, z1);
    if constexpr (kRows > 2) body(2, w2, x2, y2, z2);
    if constexpr (kRows > 3) body(3, w3, x3, y3, z3);
    if constexpr (kRows > 4) body(4, w4, x4, y4, z4);
    if constexpr (kRows > 5) body(5, w5, x5, y5, z5);
  };
  int64_t a_index = 0;
  std::array<const float*, kRows> a{};
  for (int64_t i = 0; i < kRows; ++i) a[i] = t.a + i * t.a_row_step;
  const float* b = t.b.data;
  const auto step = [&]() HWY_ATTR {
    const float* second = b + (kPanels - 1) * t.panel_step;
    const Vec bw = load_vector(b), bx = load_vector(b + lanes());
    const Vec by = load_vector(second), bz = load_vector(second + lanes());
    for_rows([&](int64_t i, Vec& w, Vec& x, Vec& y, Vec& z) HWY_ATTR {
      const Vec factor = splat(a[i][a_index]);
      w = hn::MulAdd(factor, bw, w);
      x = hn::MulAdd(factor, bx, x);
      if constexpr (kPanels > 1) {
        y = hn::MulAdd(factor, by, y);
        z = hn::MulAdd(factor, bz, z);
      }
    });
    a_index += t.a_column_step;
    b += t.b.stride;
  };

  for (int64_t i = 0; i < kRows; ++i) prefetch_to_l2(t.c[i]);
  constexpr int64_t kStretches = kStretchesPerPanel * kPanels, kStepsPerLine = kWordsPerLine / kStretches;
  const int64_t lines = t.depth / kWordsPerLine;
  for (int64_t stretch = 0; stretch < kStretches; ++stretch) {
    const float* ahead = t.ahead + stretch * (t.depth + t.ahead_gap);
#pragma GCC unroll 4  // Steps that are written out make GCC spill sums on AVX2.
    for (int64_t k = 0; k < lines * kStepsPerLine; ++k, ahead += kStretches) {
      prefetch_to_l2(ahead);
      step();
    }
  }
  for (int64_t k = 0; k < t.depth % kWordsPerLine; ++k) step();

  const Rows<const float> start = t.start;
  const Rows<float> c = t.c;
  for_rows([&](int64_t i, Vec w, Vec x, Vec y, Vec z) HWY_ATTR {
    const auto store = [&](int64_t vector, Vec sum) HWY_ATTR {
      const Whole at{vector * lanes()};
      at.store(start.data != nullptr ? hn::Add(sum, at.load(start[i])) : sum, c[i]);
    };
    store(0, w);
    store(1, x);
    if constexpr (kPanels > 1) {
      store(2, y);
      store(3, z);
    }
  });
}

template <int kPanels = 1>
HWY_INLINE void multiply_tile(int64_t rows, const Tile& tile) {
  static constexpr std::array kByRows{multiply_tile<1, kPanels>, multiply_tile<2, kPanels>, multiply_tile<3, kPanels>,
                                      multiply_tile<4, kPanels>, multiply_tile<5, kPanels>, multiply_tile<6, kPanels>};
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

// `columns` is from next_tile_columns.
HWY_INLINE void multiply_tile(int64_t rows, int64_t columns, const Tile& tile) {
  if (columns > tile_columns()) return multiply_tile<kMostPanels>(rows, tile);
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
