#include <cstring>

#include "kernels/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pack.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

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
  constexpr int64_t kRowsAhead = 16;  // Rows are up to pages apart, so the processor does not foresee them.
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

HWY_EXPORT(pack_panels);
HWY_EXPORT(pack_rows);

void pack_panels(FactorOf<Bf16> b, int64_t depth, int64_t columns, Bf16* panels) {
  HWY_DYNAMIC_DISPATCH(pack_panels)(b, depth, columns, panels);
}

void pack_rows(FactorOf<Bf16> a, int64_t rows, int64_t depth, Rows<Bf16> to) {
  HWY_DYNAMIC_DISPATCH(pack_rows)(a, rows, depth, to);
}

}  // namespace diptych::kernels
#endif
