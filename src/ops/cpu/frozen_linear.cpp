#include "ops/frozen_linear.h"

#include <numeric>

#include "ops/cpu/blocks.h"

// In fp32 the parts are {panels}, and in integers {panels, scales, excess}. See kernels/matmul.h.
namespace diptych::ops::cpu {
namespace {

at::Tensor empty_panels(const at::Tensor& weight, int64_t depth, at::ScalarType type) {
  const int64_t width = kernels::panel_columns();
  return weight.new_empty({ceil_div(weight.size(0), width), depth, width}, type);
}

std::vector<at::Tensor> freeze_floats(const at::Tensor& weight) {
  const at::Tensor panels = empty_panels(weight, weight.size(1), at::kFloat);
  const int64_t width = panels.size(2);
  at::parallel_for(0, panels.size(0), grain_for(panels.stride(0)), [&](int64_t first, int64_t end) {
    kernels::pack_panels(as_factor(weight.t()).from(0, first * width), weight.size(1),
                         std::min(end * width, weight.size(0)) - first * width, row(panels, first));
  });
  return {panels};
}

std::vector<at::Tensor> freeze_integers(const at::Tensor& weight) {
  const int64_t words = kernels::words_for(weight.size(1));
  const at::Tensor panels = empty_panels(weight, words, at::kInt).zero_();
  const int64_t width = panels.size(2);
  const at::Tensor scales = weight.new_zeros(panels.size(0) * width);
  const at::Tensor excess = panels.new_zeros(scales.sizes());
  at::parallel_for(0, weight.size(0), grain_for(weight.size(1)), [&](int64_t first, int64_t end) {
    std::vector<int32_t> column(words);
    const auto* levels = reinterpret_cast<const int8_t*>(column.data());
    for (int64_t j = first; j < end; ++j) {
      *row(scales, j) = kernels::quantize(row(weight, j), weight.size(1), /*offset=*/0, column.data());
      excess.data_ptr<int32_t>()[j] = kernels::kLevelOffset * std::accumulate(levels, levels + 4 * words, 0);
      int32_t* to = panels.data_ptr<int32_t>() + j / width * panels.stride(0) + j % width;
      for (int64_t k = 0; k < words; ++k) to[k * width] = column[k];
    }
  });
  return {panels, scales, excess};
}

std::vector<at::Tensor> freeze(const at::Tensor& weight, bool in_integers) {
  if (!is_dense_float(weight)) return plain::freeze(weight, in_integers);
  return in_integers ? freeze_integers(weight) : freeze_floats(weight);
}

void multiply_integers(const at::Tensor& x, at::TensorList parts, const float* bias, const at::Tensor& y) {
  const int64_t words = parts[0].size(1);
  const at::Tensor levels = parts[0].new_empty({x.size(0), words});
  const at::Tensor scales = x.new_empty(x.size(0));
  auto* const a = levels.data_ptr<int32_t>();
  at::parallel_for(0, x.size(0), grain_for(x.size(1)), [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      *row(scales, i) = kernels::quantize(row(x, i), x.size(1), kernels::kLevelOffset, a + i * words);
    }
  });
  for_each_block(x.size(0), words, y.size(1), /*packed=*/true, [&](const ResultBlock& block) {
    kernels::multiply_integers({.rows = block.rows,
                                .words = words,
                                .columns = block.columns,
                                .a = a + block.row * words,
                                .a_scales = row(scales, block.row),
                                .b = parts[0].const_data_ptr<int32_t>() + block.column * words,
                                .b_scales = row(parts[1], block.column),
                                .b_excess = parts[2].const_data_ptr<int32_t>() + block.column,
                                .bias = bias != nullptr ? bias + block.column : nullptr,
                                .c = {row(y, block.row) + block.column, y.size(1)}});
  });
}

at::Tensor forward(const at::Tensor& input, at::TensorList parts, int64_t outputs,
                   const std::optional<at::Tensor>& bias) {
  if (parts[0].dim() == 2) return plain::frozen_linear(input, parts, outputs, bias);
  const at::Tensor x = input.contiguous();
  const at::Tensor start = bias ? bias->contiguous() : at::Tensor();
  at::Tensor y = x.new_empty({x.size(0), outputs});
  if (parts[0].scalar_type() == at::kInt) {
    multiply_integers(x, parts, row(start), y);
    return y;
  }
  multiply_on_threads({.rows = x.size(0),
                       .depth = x.size(1),
                       .columns = outputs,
                       .a = {row(x), x.size(1), 1},
                       .b = kernels::in_panels(row(parts[0]), x.size(1)),
                       .start = {row(start), 0},
                       .c = {row(y), outputs}});
  return y;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("freeze", TORCH_FN(freeze));
  library.impl("frozen_linear", TORCH_FN(forward));
}

}  // namespace diptych::ops::cpu
