#include "ops/add_layer_norm.h"

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> forward(const at::Tensor& x,
                                                                   const std::optional<at::Tensor>& branch,
                                                                   const at::Tensor& gamma, const at::Tensor& beta,
                                                                   double eps, at::ScalarType y_type) {
  if (!are_packed_floats(x, gamma, beta) || !is_packed(branch) || !has_kernels(y_type) ||
      x.size(1) > gpu::kWidestNorm) {
    return plain::add_layer_norm(x, branch, gamma, beta, eps, y_type);
  }
  const at::Tensor sum = branch ? x.new_empty(x.sizes()) : at::Tensor();
  const at::Tensor y = x.new_empty(x.sizes(), y_type);
  const at::Tensor mean = x.new_empty(x.size(0));
  const at::Tensor rstd = x.new_empty(x.size(0));
  launch(gpu::add_layer_norm, x,
         {.rows = x.size(0),
          .width = x.size(1),
          .eps = static_cast<float>(eps),
          .branch_type = kernel_type(branch.value_or(y).scalar_type()),
          .y_type = kernel_type(y_type),
          .x = floats(x),
          .branch = values(branch),
          .gamma = floats(gamma),
          .beta = floats(beta),
          .sum = floats(sum),
          .y = values(y),
          .mean = floats(mean),
          .rstd = floats(rstd)});
  return {sum, y, mean, rstd};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> backward(const at::Tensor& dy, const std::optional<at::Tensor>& dsum,
                                                        const at::Tensor& sum, const at::Tensor& mean,
                                                        const at::Tensor& rstd, const at::Tensor& gamma) {
  if (!are_packed_floats(dsum, sum, gamma) || !is_packed(dy) || sum.size(1) > gpu::kWidestNorm) {
    return plain::add_layer_norm_backward(dy, dsum, sum, mean, rstd, gamma);
  }
  const at::Tensor dx = sum.new_empty(sum.sizes());
  const at::Tensor parts = sum.new_empty({gpu::parts_for(sum.size(0)), 2, sum.size(1)});
  launch(gpu::add_layer_norm_backward, sum,
         {.rows = sum.size(0),
          .width = sum.size(1),
          .dy_type = kernel_type(dy.scalar_type()),
          .dy = values(dy),
          .dsum = floats(dsum),
          .sum = floats(sum),
          .mean = floats(mean),
          .rstd = floats(rstd),
          .gamma = floats(gamma),
          .dx = floats(dx),
          .parts = floats(parts)});
  const at::Tensor totals = parts.sum(0);
  return {dx, totals[0], totals[1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) {
  library.impl("add_layer_norm", TORCH_FN(forward));
  library.impl("add_layer_norm_backward", TORCH_FN(backward));
}

}  // namespace diptych::ops::cuda
