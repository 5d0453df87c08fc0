#include "ops/add_layer_norm.h"

#include "kernels/levels.h"
#include "kernels/scratch.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> fused_add_layer_norm(const at::Tensor& x,
                                                                                const std::optional<at::Tensor>& branch,
                                                                                const at::Tensor& gamma,
                                                                                const at::Tensor& beta, double eps,
                                                                                at::ScalarType y_type) {
  if ((!is_stored_type(y_type) && y_type != kLevels) || !is_dense(branch) || !are_dense_floats(x, gamma, beta)) {
    return plain::add_layer_norm(x, branch, gamma, beta, eps, y_type);
  }
  const int64_t width = x.size(1);
  const at::Tensor added = or_undefined(branch);
  const at::Tensor sum = branch ? x.new_empty(x.sizes()) : at::Tensor();
  const at::Tensor y = x.new_empty({x.size(0), y_type == kLevels ? kernels::left_row_bytes(width) : width}, y_type);
  const at::Tensor mean = x.new_empty(x.size(0));
  const at::Tensor rstd = x.new_empty(x.size(0));
  const auto normalize = [&](int64_t first, int64_t rows, kernels::OutputRows to) {
    kernels::add_layer_norm({.rows = rows,
                             .width = width,
                             .eps = static_cast<float>(eps),
                             .x = row(x, first),
                             .branch = input_from(added, first),
                             .gamma = row(gamma),
                             .beta = row(beta),
                             .sum = row(sum, first),
                             .y = to,
                             .mean = row(mean, first),
                             .rstd = row(rstd, first)});
  };
  at::parallel_for(0, x.size(0), grain_for(width), [&](int64_t first, int64_t end) {
    if (y_type != kLevels) return normalize(first, end - first, output_from(y, first));
    thread_local kernels::Scratch<float> scratch;
    const kernels::Rows<float> normed{scratch.reserve(width), 0};
    const kernels::Rows<int8_t> levels = rows_from<int8_t>(y);
    for (int64_t i = first; i < end; ++i) {
      normalize(i, 1, normed);
      kernels::quantize_left_row(normed.as_const(), width, levels[i]);
    }
  });
  return {sum, y, mean, rstd};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> fused_add_layer_norm_backward(
    const at::Tensor& dy, const std::optional<at::Tensor>& dsum, const at::Tensor& sum, const at::Tensor& mean,
    const at::Tensor& rstd, const at::Tensor& gamma) {
  if (!is_dense(dy) || !are_dense_floats(dsum, sum, mean, rstd, gamma)) {
    return plain::add_layer_norm_backward(dy, dsum, sum, mean, rstd, gamma);
  }
  const at::Tensor dx = sum.new_empty(sum.sizes());
  const at::Tensor totals = sum_over_rows(sum, 2, [&](int64_t first, int64_t rows, float* sums) {
    kernels::add_layer_norm_backward({.rows = rows,
                                      .width = sum.size(1),
                                      .dy = input_from(dy, first),
                                      .dsum = row(dsum, first),
                                      .sum = row(sum, first),
                                      .mean = row(mean, first),
                                      .rstd = row(rstd, first),
                                      .gamma = row(gamma),
                                      .dx = row(dx, first),
                                      .dgamma = sums,
                                      .dbeta = sums + sum.size(1)});
  });
  return {dx, totals[0], totals[1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("add_layer_norm", TORCH_FN(fused_add_layer_norm));
  library.impl("add_layer_norm_backward", TORCH_FN(fused_add_layer_norm_backward));
}

}  // namespace diptych::ops::cpu
