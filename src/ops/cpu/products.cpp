#include "ops/cpu/products.h"

#include "device/matrix_units.h"
#include "kernels/scratch.h"

namespace diptych::ops::cpu {
namespace {

using kernels::Bf16;
using kernels::kTileSide;

template <class T, class Work>
void for_each_part(const kernels::TiledProduct<T>& p, const Work& work) {
  const bool is_streamed = p.b.packed && p.rows <= kTileSide;
  const Cuts cuts{.row_step = kTileSide,
                  .column_step = kTileSide,
                  .best_columns = is_streamed ? kTileSide : kernels::block_columns(p.depth * int64_t{sizeof(T)}),
                  .products_per_task = 1 << 21,  // A few microseconds of AMX.
                  .last_pieces = 4};
  if (p.rows > 0) for_each_block(p.rows, p.depth, p.columns, cuts, work);
}

// A stride of an odd number of cache lines, which spreads rows of `length` values over the cache's sets.
int64_t odd_lines_for(int64_t length) {
  return round_up(length, kernels::kDepthStep<Bf16>) | kernels::kDepthStep<Bf16>;
}

// A part of `b` in bf16. One in fp32 is rounded into this thread's own memory, in the order that it has.
kernels::FactorOf<Bf16> rounded_part(const at::Tensor& b, const ResultBlock& part) {
  if (is_bf16(b)) return as_factor<Bf16>(b).from(part.row, part.column);
  thread_local kernels::Scratch<Bf16> scratch;
  const bool by_rows = b.stride(1) == 1;
  const int64_t lines = by_rows ? part.rows : part.columns, length = by_rows ? part.columns : part.rows;
  const int64_t stride = odd_lines_for(length);
  Bf16* rounded = scratch.reserve(lines * stride);
  kernels::add_rows({.rows = lines,
                     .width = length,
                     .x = {as_factor(b).from(part.row, part.column).data, b.stride(by_rows ? 0 : 1)},
                     .y = kernels::Rows<Bf16>{rounded, stride}});
  const kernels::FactorOf<Bf16> factor{rounded, stride, 1};
  return by_rows ? factor : factor.transposed();
}

// A left factor that lies by columns, as rows.
at::Tensor transposed_copy(const at::Tensor& a) {
  constexpr int64_t kDepthPerTask = 2 * kTileSide;
  const int64_t rows = a.size(0), depth = a.size(1);
  const at::Tensor copy = a.new_empty({rows, odd_lines_for(depth)});
  for_each_task(ceil_div(depth, kDepthPerTask), [&](int64_t task) {
    const int64_t k = task * kDepthPerTask;
    kernels::pack_rows(as_factor<Bf16>(a).from(0, k), rows, std::min(kDepthPerTask, depth - k),
                       rows_from<Bf16>(copy, 0, k));
  });
  return copy.narrow(1, 0, depth);
}

}  // namespace

void multiply_tiled(const kernels::TiledProduct<Bf16>& product, const kernels::Epilogue& epilogue) {
  const kernels::TileKernels tiles = tile_kernels();
  for_each_part(product, [&](const ResultBlock& part) { kernels::multiply(product, part, tiles, epilogue); });
}

void multiply_tiled(const kernels::TiledProduct<int8_t>& product, kernels::ColumnScales scales,
                    const kernels::Epilogue& epilogue) {
  const kernels::TileKernels tiles = tile_kernels();
  for_each_part(product, [&](const ResultBlock& part) { kernels::multiply(product, scales, part, tiles, epilogue); });
}

// Each task is long in the direction that is contiguous in memory, and fits in the L2 cache.
at::Tensor bf16_panels(const at::Tensor& b) {
  constexpr int64_t kLong = 1024;
  const int64_t depth = b.size(0), columns = b.size(1);
  const auto [down, across] =
      b.stride(1) == 1 ? std::pair{kernels::kDepthStep<Bf16>, kLong} : std::pair{kLong, kTileSide};
  at::Tensor panels =
      b.new_empty({ceil_div(columns, kTileSide), round_up(depth, kernels::kDepthStep<Bf16>), kTileSide}, at::kBFloat16);
  const kernels::Rows<Bf16> to = rows_from<Bf16>(panels);
  const int64_t tasks_across = ceil_div(columns, across);
  for_each_task(ceil_div(depth, down) * tasks_across, [&](int64_t task) {
    const int64_t k = task / tasks_across * down, first = task % tasks_across * across;
    const ResultBlock part{k, std::min(down, depth - k), first, std::min(across, columns - first)};
    const kernels::FactorOf<Bf16> values = rounded_part(b, part);
    for (int64_t j = 0; j < part.columns; j += kTileSide) {
      kernels::pack_panels(values.from(0, j), part.rows, std::min(kTileSide, part.columns - j),
                           to[(first + j) / kTileSide] + k * kTileSide);
    }
  });
  return panels;
}

void multiply_bf16(const at::Tensor& a, const at::Tensor& b, const kernels::Epilogue& epilogue) {
  // Each block of columns would transpose `a` anew. Doing it once pays if there are many, and `a` is the smaller
  // factor.
  const bool is_copied =
      a.stride(1) != 1 && a.size(0) <= b.size(1) && b.size(1) > kernels::block_columns(2 * a.size(1));
  const at::Tensor left = is_copied ? transposed_copy(a) : a;
  const at::Tensor panels = is_bf16(b) ? at::Tensor() : bf16_panels(b);
  multiply_tiled({.rows = a.size(0),
                  .depth = a.size(1),
                  .columns = b.size(1),
                  .a = as_factor<Bf16>(left),
                  .b = panels.defined() ? kernels::in_tile_panels(rows_from<const Bf16>(panels).data, a.size(1))
                                        : as_factor<Bf16>(b)},
                 epilogue);
}

kernels::Epilogue adding_into(const at::Tensor& out, const at::Tensor& start) {
  return [&out, &start](const ResultBlock& strip, kernels::Rows<const float> sums) {
    kernels::add_rows({.rows = strip.rows,
                       .width = strip.columns,
                       .x = sums,
                       .start = input_from(start, strip.row, strip.column),
                       .y = output_from(out, strip.row, strip.column)});
  };
}

}  // namespace diptych::ops::cpu
