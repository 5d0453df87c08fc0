#pragma once

#include "kernels/matmul.h"
#include "kernels/tiled_product.h"
#include "ops/cpu/common.h"

// Matrix products on all threads.
namespace diptych::ops::cpu {

using kernels::ResultBlock;

// How a kind of product may be cut.
struct Cuts {
  int64_t row_step, column_step;  // Blocks start at multiples of these.
  int64_t best_columns;
  int64_t products_per_task;  // Fewer do not pay for waking a thread.
  int64_t last_pieces = 1;    // Each thread's last block is cut into so many, for whoever is done first to take.
};

// Shares the result of a product out among the threads, calling `work(block)` for each part.
template <class Work>
void for_each_block(int64_t rows, int64_t depth, int64_t columns, const Cuts& cuts, const Work& work) {
  constexpr int64_t kTasksPerThread = 8;  // Threads finish at most one task apart.
  constexpr int64_t kLeastRows = 384;     // Each block fetches its columns anew; this keeps that to a few percent.

  const int64_t threads = at::get_num_threads();
  const int64_t wanted = std::min(ceil_div(rows * depth * columns, cuts.products_per_task), kTasksPerThread * threads);
  if (wanted <= 1 || threads == 1) return work(ResultBlock{0, rows, 0, columns});

  const int64_t panels = ceil_div(columns, cuts.column_step);
  const int64_t strips = ceil_div(rows, cuts.row_step);
  int64_t across = ceil_div(columns, cuts.best_columns);
  int64_t down = std::max<int64_t>(1, std::min(ceil_div(wanted, across), rows / kLeastRows));
  // Where that leaves threads idle, narrower and then lower blocks are the lesser loss.
  across = std::min(round_up(across * down, threads) / down, panels);
  down = std::max(down, std::min(threads / across, strips));
  const int64_t blocks = across * down,
                pieces = blocks >= 2 * threads ? std::min(cuts.last_pieces, panels / across) : 1;
  for_each_task(blocks * pieces, [&](int64_t task) {
    const int64_t block = task / pieces, i = block / across, first = task % (across * pieces);
    const bool is_last = (block + 1) * threads / blocks > block * threads / blocks;
    if (!is_last && task % pieces > 0) return;  // Its first piece stands for all of it.
    const auto row = [&](int64_t k) { return std::min(rows, strips * k / down * cuts.row_step); };
    const auto column = [&](int64_t k) { return std::min(columns, panels * k / (across * pieces) * cuts.column_step); };
    work(ResultBlock{row(i), row(i + 1) - row(i), column(first),
                     column(first + (is_last ? 1 : pieces)) - column(first)});
  });
}

// Calls `finish(block)` on each part of the result as soon as it is written.
template <class Finish>
void multiply_on_threads(const kernels::Product& p, const Finish& finish) {
  const Cuts cuts{.row_step = kernels::kTileRows,
                  .column_step = kernels::widest_tile(),
                  .best_columns = kernels::best_columns(p),
                  .products_per_task = 1 << 19};  // About 10 microseconds.
  // Where `b` stays in the L2 cache, a tall block goes in parts that are still there when they are finished.
  constexpr int64_t kPartRows = 32 * kernels::kTileRows;
  const bool goes_in_parts = p.b.packed && p.depth <= kernels::kBlockDepth;
  for_each_block(p.rows, p.depth, p.columns, cuts, [&](const ResultBlock& block) {
    const int64_t end = block.row + block.rows;
    const bool is_narrow = block.columns <= 2 * cuts.best_columns;
    for (ResultBlock part = block; part.row < end; part.row += part.rows) {
      part.rows = goes_in_parts && is_narrow && end - part.row >= 2 * kPartRows ? kPartRows : end - part.row;
      kernels::multiply({.rows = part.rows,
                         .depth = p.depth,
                         .columns = part.columns,
                         .a = p.a.from(part.row, 0),
                         .b = p.b.from(0, part.column),
                         .start = p.start.from(part.row, part.column),
                         .c = p.c.from(part.row, part.column)});
      finish(part);
    }
  });
}

template <class T = float>
kernels::FactorOf<T> as_factor(const at::Tensor& x) {
  return {rows_from<const T>(x).data, x.stride(0), x.stride(1)};
}

inline bool is_factor(const at::Tensor& x, at::ScalarType type) {
  return x.scalar_type() == type && x.numel() > 0 && (x.stride(0) == 1 || x.stride(1) == 1);
}

// Products in bf16 and int8 on all threads, and on the matrix units if there are any.
void multiply_tiled(const kernels::TiledProduct<kernels::Bf16>& product, const kernels::Epilogue& epilogue);
void multiply_tiled(const kernels::TiledProduct<int8_t>& product, kernels::ColumnScales scales,
                    const kernels::Epilogue& epilogue);

// Whether `multiply_bf16` takes them: `a` is in bf16, and `b` is too or is still to be rounded from fp32.
inline bool are_bf16_factors(const at::Tensor& a, const at::Tensor& b) {
  return is_factor(a, at::kBFloat16) && (is_factor(b, at::kBFloat16) || is_factor(b, at::kFloat));
}
void multiply_bf16(const at::Tensor& a, const at::Tensor& b, const kernels::Epilogue& epilogue);

// Such a `b` as the panels of kernels/tiles.h, in bf16.
at::Tensor bf16_panels(const at::Tensor& b);

// Stores the sums plus `start`, which is undefined, a row or `out` itself. It refers to both tensors.
kernels::Epilogue adding_into(const at::Tensor& out, const at::Tensor& start);

}  // namespace diptych::ops::cpu
