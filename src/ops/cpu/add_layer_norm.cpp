#include "ops/add_layer_norm.h"

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> forward(const at::Tensor& x,
                                                                   const std::optional<at::Tensor>& branch,
                                                                   const at::Tensor& gamma, const at::Tensor& beta,
                                                                   double eps, at::ScalarType y_type) {
  if (y_type != at::kFloat || !are_dense_floats(x, branch, gamma, beta)) {
    return plain::add_layer_norm(x, branch, gamma, beta, eps, y_type);
  }
  const at::Tensor sum = branch ? x.new_empty(x.sizes()) : at::Tensor();
  const at::Tensor y = x.new_empty(x.sizes());
  const at::Tensor mean = x.new_empty(x.size(0));
  const at::Tensor rstd = x.new_empty(x.size(0));
  at::parallel_for(0, x.size(0), grain_for(x.size(1)), [&](int64_t first, int64_t end) {
    kernels::add_layer_norm({.rows = end - first,
                             .width = x.size(1),
                             .eps = static_cast<float>(eps),
                             .x = row(x, first),
                             .branch = branch ? row(*branch, first) : nullptr,
                             .gamma = row(gamma),
                             .beta = row(beta),
                             .sum = row(sum, first),
                             .y = row(y, first),
                             .mean = row(mean, first),
                             .rstd = row(rstd, first)});
  });
  return {sum, y, mean, rstd};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> backward(const at::Tensor& dy, const std::optional<at::Tensor>& dsum,
                                                        const at::Tensor& sum, const at::Tensor& mean,
                                                        const at::Tensor& rstd, const at::Tensor& gamma) {
  if (!are_dense_floats(dy, dsum, sum, mean, rstd, gamma)) {
    return plain::add_layer_norm_backward(dy, dsum, sum, mean, rstd, gamma);
  }
  const at::Tensor dx = sum.new_empty(sum.sizes());
  const at::Tensor totals = sum_over_rows(sum, 2, [&](int64_t first, int64_t rows, float* sums) {
    kernels::add_layer_norm_backward({.rows = rows,
                                      .width = sum.size(1),
                                      .dy = row(dy, first),
                                      .dsum = dsum ? row(*dsum, first) : nullptr,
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
  library.impl("add_layer_norm", TORCH_FN(forward));
  library.impl("add_layer_norm_backward", TORCH_FN(backward));
}

}  // namespace diptych::ops::cpu
