#include "ops/cpu/products.h"

#include "device/matrix_units.h"

namespace diptych::ops::cpu {
namespace {

using kernels::kTileSide;

template <class T, class Work>
void for_each_part(const kernels::TiledProduct<T>& p, const Work& work) {
  const bool is_streamed = p.b.packed && p.rows <= kTileSide;
  const Cuts cuts{.row_step = kTileSide,
                  .column_step = kTileSide,
                  .best_columns = is_streamed ? kTileSide : kernels::block_columns(p.depth * int64_t{sizeof(T)}),
                  .products_per_task = 1 << 21};  // A few microseconds of AMX.
  if (p.rows > 0) for_each_block(p.rows, p.depth, p.columns, cuts, work);
}

}  // namespace

void multiply_tiled(const kernels::TiledProduct<kernels::Bf16>& product, const kernels::Epilogue& epilogue) {
  const kernels::TileKernels tiles = tile_kernels();
  for_each_part(product, [&](const ResultBlock& part) { kernels::multiply(product, part, tiles, epilogue); });
}

void multiply_tiled(const kernels::TiledProduct<int8_t>& product, kernels::ColumnScales scales,
                    const kernels::Epilogue& epilogue) {
  const kernels::TileKernels tiles = tile_kernels();
  for_each_part(product, [&](const ResultBlock& part) { kernels::multiply(product, scales, part, tiles, epilogue); });
}

kernels::TiledProduct<kernels::Bf16> bf16_product(const at::Tensor& a, const at::Tensor& b) {
  return {a.size(0), a.size(1), b.size(1), as_factor<kernels::Bf16>(a), as_factor<kernels::Bf16>(b)};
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
