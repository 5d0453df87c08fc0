#include "ops/packed_linear.h"

#include <cstring>
#include <numeric>

#include "ops/cpu/products.h"

namespace diptych::ops::cpu {
namespace {

// The parts are {panels}, and in integers {panels, scales, excess}. See kernels/matmul.h, tiles.h and levels.h.
using kernels::Bf16;
using kernels::kTileSide;

at::Tensor float_panels(const at::Tensor& b) {
  const int64_t width = kernels::panel_columns();
  at::Tensor panels = b.new_empty({ceil_div(b.size(1), width), b.size(0), width});
  at::parallel_for(0, panels.size(0), grain_for(panels.stride(0)), [&](int64_t first, int64_t end) {
    kernels::pack_panels(as_factor(b).from(0, first * width), b.size(0),
                         std::min(end * width, b.size(1)) - first * width, row(panels, first));
  });
  return panels;
}

std::vector<at::Tensor> pack_integers(const at::Tensor& weight) {
  constexpr int64_t kPerWord = 4;
  const int64_t depth = kernels::levels_for(weight.size(1));
  const at::Tensor panels = weight.new_zeros({ceil_div(weight.size(0), kTileSide), depth, kTileSide}, kLevels);
  const at::Tensor scales = weight.new_zeros(panels.size(0) * kTileSide, at::kFloat);
  const at::Tensor excess = weight.new_zeros(scales.sizes(), at::kInt);
  at::parallel_for(0, weight.size(0), grain_for(weight.size(1)), [&](int64_t first, int64_t end) {
    std::vector<int8_t> levels(depth);
    for (int64_t j = first; j < end; ++j) {
      *row(scales, j) = kernels::quantize(input_from(weight, j), weight.size(1), /*offset=*/0, levels.data());
      excess.data_ptr<int32_t>()[j] = kernels::kLevelOffset * std::accumulate(levels.begin(), levels.end(), 0);
      int8_t* to = rows_from<int8_t>(panels, j / kTileSide, j % kTileSide * kPerWord).data;
      for (int64_t k = 0; k < depth; k += kPerWord) std::memcpy(to + k * kTileSide, &levels[k], kPerWord);
    }
  });
  return {panels, scales, excess};
}

std::vector<at::Tensor> pack_matrix(const at::Tensor& weight, bool in_integers) {
  if (!is_dense(weight)) return plain::pack_matrix(weight, in_integers);
  if (in_integers) return pack_integers(weight);
  return {is_bf16(weight) ? bf16_panels(weight.t()) : float_panels(weight.t())};
}

at::Tensor to_levels(const at::Tensor& x) {
  if (x.scalar_type() == kLevels) return x;
  TORCH_CHECK(is_dense(x), "packed_linear cannot round rows of ", x.toString(), " to integers");
  at::Tensor levels = x.new_empty({x.size(0), kernels::left_row_bytes(x.size(1))}, kLevels);
  at::parallel_for(0, x.size(0), grain_for(x.size(1)), [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      kernels::quantize_left_row(input_from(x, i), x.size(1), rows_from<int8_t>(levels, i).data);
    }
  });
  return levels;
}

// Where the result goes, and what is done to it on the way.
struct Finish {
  at::Tensor y, bias;
  std::optional<int64_t> gelu;

  kernels::Epilogue epilogue() const {
    if (!gelu) return adding_into(y, bias);
    return [this, form = static_cast<Gelu>(*gelu)](const ResultBlock& strip, kernels::Rows<const float> sums) {
      kernels::bias_gelu({.rows = strip.rows,
                          .width = strip.columns,
                          .form = form,
                          .x = sums,
                          .bias = row(bias, strip.column),
                          .y = output_from(y, strip.row, strip.column)});
    };
  }
};

void multiply_floats(const at::Tensor& x, const at::Tensor& panels, const Finish& finish) {
  const kernels::Rows<float> y = rows_from<float>(finish.y);
  const kernels::Epilogue epilogue = finish.epilogue();
  multiply_on_threads({.rows = x.size(0),
                       .depth = x.size(1),
                       .columns = finish.y.size(1),
                       .a = {row(x), x.size(1), 1},
                       .b = kernels::in_panels(row(panels), x.size(1)),
                       .start = {finish.gelu ? nullptr : row(finish.bias), 0},
                       .c = y},
                      [&](const ResultBlock& block) {
                        if (finish.gelu) epilogue(block, y.from(block.row, block.column).as_const());
                      });
}

template <class T>
kernels::TiledProduct<T> product_with(const at::Tensor& x, int64_t depth, const at::Tensor& panels, int64_t outputs) {
  return {x.size(0),
          depth,
          outputs,
          {rows_from<const T>(x).data, x.size(1), 1},
          kernels::in_tile_panels(rows_from<const T>(panels).data, depth)};
}

at::Tensor fused_packed_linear(const at::Tensor& input, at::TensorList parts, int64_t outputs, at::ScalarType type,
                               const std::optional<at::Tensor>& bias, std::optional<int64_t> gelu) {
  const at::Tensor& panels = parts[0];
  if (panels.dim() == 2) return plain::packed_linear(input, parts, outputs, type, bias, gelu);
  const at::Tensor x = input.contiguous();
  const Finish finish{x.new_empty({x.size(0), outputs}, type), bias ? bias->to(at::kFloat).contiguous() : at::Tensor(),
                      gelu};
  if (panels.scalar_type() == kLevels) {
    const at::Tensor levels = to_levels(x);
    multiply_tiled(product_with<int8_t>(levels, panels.size(1), panels, outputs),
                   {row(parts[1]), parts[2].const_data_ptr<int32_t>()}, finish.epilogue());
    return finish.y;
  }
  TORCH_CHECK(x.scalar_type() == type, "packed_linear expects rows of ", type, ", and got ", x.scalar_type());
  if (is_bf16(x)) {
    multiply_tiled(product_with<Bf16>(x, x.size(1), panels, outputs), finish.epilogue());
  } else {
    multiply_floats(x, panels, finish);
  }
  return finish.y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("pack_matrix", TORCH_FN(pack_matrix));
  library.impl("packed_linear", TORCH_FN(fused_packed_linear));
}

}  // namespace diptych::ops::cpu
