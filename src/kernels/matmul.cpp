#include "kernels/matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace diptych::kernels::HWY_NAMESPACE {
namespace {

int64_t panel_columns() { return tile_columns(); }
int64_t widest_tile() { return wide_tile_columns(); }

void pack_panels(const Factor b, int64_t depth, int64_t columns, float* panels) {
  const int64_t width = tile_columns();
  const int64_t whole = columns / width * width;
  if (whole < columns) std::fill_n(panels + whole * depth, width * depth, 0.0F);
  if (b.column_step != 1) {
    for (int64_t j = 0; j < columns; j += width) {
      transpose({b.from(0, j).data, b.column_step}, std::min(width, columns - j), depth, {panels + j * depth, width});
    }
    return;
  }
  constexpr int64_t kRowsAhead = 8;  // Rows are a page or more apart, so the processor does not foresee them.
  for (int64_t k = 0; k < depth; ++k) {
    const float* from = b.from(k, 0).data;
    const float* later = b.from(std::min(k + kRowsAhead, depth - 1), 0).data;
    for (int64_t j = 0; j < columns; j += kWordsPerLine) prefetch_to_l2(later + j);
    for (int64_t j = 0; j < whole; j += width) {
      for (const Whole at : {Whole{0}, Whole{lanes()}}) at.store(at.load(from + j), panels + j * depth + k * width);
    }
    if (whole < columns) std::copy(from + whole, from + columns, panels + whole * depth + k * width);
  }
}

// For a `b` in panels that fits the L2 cache. If there is a `next_b`, the tiles fetch that from memory as they go.
void multiply_block(const Product& p, const float* next_b) {
  const int64_t width = tile_columns();
  Tile tile{.depth = p.depth,
            .a_row_step = p.a.packed ? 1 : p.a.row_step,
            .a_column_step = p.a.column_step,
            .panel_step = width * p.b.column_step};
  for (int64_t i = 0, rows = 0, number = 0; i < p.rows; i += rows, ++number) {
    rows = p.a.packed ? std::min(kTileRows, p.rows - i) : next_tile_rows(p.rows - i, kTileRows);
    tile.a = p.a.from(i, 0).data;
    for (int64_t j = 0, columns = 0, panel = 0; j < p.columns; j += columns, ++panel) {
      columns = next_tile_columns(p.columns - j);
      tile.b = {p.b.from(0, j).data, width};
      tile.start = p.start.from(i, j);
      tile.c = p.c.from(i, j);
      if (next_b != nullptr) {
        constexpr int64_t kFetched = kStretchesPerPanel * kMostPanels;
        tile.ahead = next_b + number % kMostPanels * tile.panel_step +
                     std::min(number / kMostPanels * kFetched, width - kFetched) * p.depth;
      } else if (p.a.packed) {
        tile.ahead = p.a.from(i + rows, 0).data + panel % 2 * 2 * p.depth;
      } else {
        tile.ahead = p.a.from(i + rows + panel % 2 * 2, 0).data;  // Two tiles fetch the next six rows.
        tile.ahead_gap = p.a.row_step - p.depth;
      }
      multiply_tile(rows, columns, tile);
    }
  }
}

void multiply_blocks(const Product& p) {
  thread_local Scratch<float> scratch;
  const int64_t block_columns = best_columns(p);
  const int64_t block_depth = ceil_div(p.depth, ceil_div(p.depth, kBlockDepth));
  for (int64_t j = 0; j < p.columns; j += block_columns) {
    for (int64_t k = 0; k < p.depth; k += block_depth) {
      Product block{.rows = p.rows,
                    .depth = std::min(block_depth, p.depth - k),
                    .columns = std::min(block_columns, p.columns - j),
                    .a = p.a.from(0, k),
                    .b = p.b.from(k, j),
                    .start = k == 0 ? p.start.from(0, j) : Rows<const float>{p.c.data + j, p.c.stride},
                    .c = p.c.from(0, j)};
      if (!p.b.packed) {
        float* panels = scratch.reserve(block_depth * block_columns);
        HWY_NAMESPACE::pack_panels(block.b, block.depth, block.columns, panels);
        block.b = in_panels(panels, block.depth);
      }
      const Factor next = k + block_depth < p.depth ? p.b.from(k + block_depth, j) : p.b.from(0, j + block_columns);
      multiply_block(block, is_streamed(p) ? next.data : nullptr);
    }
  }
}

}  // namespace
}  // namespace diptych::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace diptych::kernels {

HWY_EXPORT(panel_columns);
HWY_EXPORT(widest_tile);
HWY_EXPORT(pack_panels);
HWY_EXPORT(multiply_blocks);

int64_t panel_columns() { return HWY_DYNAMIC_DISPATCH(panel_columns)(); }
int64_t widest_tile() { return HWY_DYNAMIC_DISPATCH(widest_tile)(); }

void pack_panels(Factor b, int64_t depth, int64_t columns, float* panels) {
  HWY_DYNAMIC_DISPATCH(pack_panels)(b, depth, columns, panels);
}

void pack_strips(Factor a, int64_t rows, int64_t depth, int64_t first, int64_t end, float* strips) {
  for (int64_t i = 0; i < rows; i += kTileRows) {
    for (int64_t k = first; k < end; ++k) {
      float* to = strips + i * depth + k * kTileRows;
      if (i + kTileRows <= rows) {
        hwy::CopyBytes<kTileRows * sizeof(float)>(a.from(i, k).data, to);
      } else {
        std::copy_n(a.from(i, k).data, rows - i, to);
      }
    }
  }
}

void multiply(const Product& args) { HWY_DYNAMIC_DISPATCH(multiply_blocks)(args); }

}  // namespace diptych::kernels
#endif
