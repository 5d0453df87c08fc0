#pragma once

#include "kernels/matmul.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {

// Part of a product's result. It starts at the edge of a strip and of a panel.
struct ResultBlock {
  int64_t row, rows;
  int64_t column, columns;
};

// Shares the result of a product out among the threads, calling `work(block)` for each part. `packed` tells
// whether the right factor is in panels.
template <class Work>
void for_each_block(int64_t rows, int64_t depth, int64_t columns, bool packed, const Work& work) {
  constexpr int64_t kProductsPerTask = 1 << 19;  // About 10 microseconds; fewer do not pay for waking a thread.
  constexpr int64_t kTasksPerThread = 8;         // Threads finish at most one task apart.
  constexpr int64_t kLeastRows = 384;  // Each block fetches its columns anew; this keeps that to a few percent.

  const int64_t threads = at::get_num_threads();
  const int64_t wanted = std::min(ceil_div(rows * depth * columns, kProductsPerTask), kTasksPerThread * threads);
  if (wanted <= 1 || threads == 1) return work(ResultBlock{0, rows, 0, columns});

  const int64_t width = kernels::panel_columns();
  const int64_t panels = ceil_div(columns, width);
  const int64_t strips = ceil_div(rows, kernels::kTileRows);
  int64_t across = packed && rows < kernels::kFewRows ? panels : ceil_div(columns, kernels::kBlockColumns);
  int64_t down = std::max<int64_t>(1, std::min(ceil_div(wanted, across), rows / kLeastRows));
  // Where that leaves threads idle, narrower and then lower blocks are the lesser loss.
  across = std::min(round_up(across * down, threads) / down, panels);
  down = std::max(down, std::min(threads / across, strips));
  for_each_task(across * down, [&](int64_t task) {
    const auto row = [&](int64_t i) { return std::min(rows, strips * i / down * kernels::kTileRows); };
    const auto column = [&](int64_t j) { return std::min(columns, panels * j / across * width); };
    const int64_t i = task / across;
    const int64_t j = task % across;
    work(ResultBlock{row(i), row(i + 1) - row(i), column(j), column(j + 1) - column(j)});
  });
}

inline void multiply_on_threads(const kernels::Product& p) {
  for_each_block(p.rows, p.depth, p.columns, p.b.packed, [&](const ResultBlock& block) {
    kernels::multiply({.rows = block.rows,
                       .depth = p.depth,
                       .columns = block.columns,
                       .a = p.a.from(block.row, 0),
                       .b = p.b.from(0, block.column),
                       .start = p.start.from(block.row, block.column),
                       .c = p.c.from(block.row, block.column)});
  });
}

inline kernels::Factor as_factor(const at::Tensor& x) { return {x.const_data_ptr<float>(), x.stride(0), x.stride(1)}; }

}  // namespace diptych::ops::cpu
