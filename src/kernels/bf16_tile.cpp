#include "kernels/tiles.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bf16_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tile-inl.h"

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
      for (int64_t j = 0; j < t.columns; j += width) {
        const Rows<float> c = t.c.from(i, j);
        multiply_tile(rows, std::min(width, t.columns - j),
                      {.depth = depth,
                       .a = a.data,
                       .a_row_step = a.stride,
                       .a_column_step = 1,
                       .b = {panels + j * depth, width},
                       .start = t.accumulate || k > 0 ? c.as_const() : Rows<const float>{},
                       .c = c,
                       .ahead = ahead + std::min<int64_t>(number, 7) * 4 * depth});
      }
    }
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(multiply_bf16_tile);

void multiply_bf16_tile(const Bf16Tile& tile) { HWY_DYNAMIC_DISPATCH(multiply_bf16_tile)(tile); }

}  // namespace diptych::kernels
#endif
