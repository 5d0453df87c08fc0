#include "ops/batch_norm.h"

#include <ATen/ops/addcmul.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/threshold_backward.h>
#include <ATen/ops/var_mean.h>

#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

const Operator<plain::channel_moments> channel_moments_op("channel_moments");
const Operator<plain::batch_norm> batch_norm_op("batch_norm");
const Operator<plain::batch_norm_sums> batch_norm_sums_op("batch_norm_sums");
const Operator<plain::batch_norm_backward> batch_norm_backward_op("batch_norm_backward");

at::Tensor as_rows(const at::Tensor& x) { return x.defined() ? x.view({-1, x.size(-1)}) : x; }

void check_channels(const at::Tensor& x, const at::Tensor& other, const ChannelNorm& norm) {
  for (const at::Tensor& vector : {norm.moments.mean, norm.moments.variance, norm.gamma, norm.beta}) {
    TORCH_CHECK(vector.sizes().equals({x.size(-1)}), "batch_norm expects [..., channels] and [channels], and got ",
                x.sizes(), " and ", vector.sizes());
  }
  TORCH_CHECK(!other.defined() || other.sizes() == x.sizes(), "batch_norm expects ", x.sizes(), ", and got ",
              other.sizes());
  TORCH_CHECK(!norm.row_scales.defined() || norm.row_scales.sizes().equals({x.numel() / x.size(-1)}),
              "batch_norm expects a scale for each row of ", x.sizes(), ", and got ", norm.row_scales.sizes());
}

// Unlike separate steps, this takes 16-bit rows with fp32 vectors in one pass.
at::Tensor normalize(const at::Tensor& x, const at::Tensor& mean, const at::Tensor& variance, const at::Tensor& gamma,
                     const at::Tensor& beta, double eps) {
  return std::get<0>(at::native_batch_norm(x, gamma, beta, mean, variance, /*training=*/false, /*momentum=*/0, eps));
}

at::Tensor scaled(const at::Tensor& x, const std::optional<at::Tensor>& row_scales) {
  return row_scales ? x.clone().mul_(row_scales->unsqueeze(1)) : x;
}

}  // namespace

Moments channel_moments(const at::Tensor& x) {
  TORCH_CHECK(x.numel() > 0, "channel_moments expects at least one row, and got ", x.sizes());
  auto [mean, variance] = channel_moments_op(as_rows(x));
  return {mean, variance};
}

at::Tensor batch_norm(const at::Tensor& x, const ChannelNorm& norm, const at::Tensor& shortcut, bool relu) {
  check_channels(x, shortcut, norm);
  return batch_norm_op(as_rows(x), norm.moments.mean, norm.moments.variance, norm.gamma, norm.beta, norm.eps,
                       if_defined(norm.row_scales), if_defined(as_rows(shortcut)), relu)
      .view(x.sizes());
}

at::Tensor batch_norm_sums(const at::Tensor& dy, const at::Tensor& y, const at::Tensor& x, const ChannelNorm& norm) {
  check_channels(x, dy, norm);
  check_channels(x, y, norm);
  return batch_norm_sums_op(as_rows(dy), if_defined(as_rows(y)), as_rows(x), norm.moments.mean, norm.moments.variance,
                            norm.eps, if_defined(norm.row_scales));
}

void batch_norm_backward(const at::Tensor& dy, const at::Tensor& x, const ChannelNorm& norm, const at::Tensor& sums,
                         int64_t count) {
  check_channels(x, dy, norm);
  TORCH_CHECK(sums.sizes().equals({2, x.size(-1)}), "batch_norm expects sums of [2, channels], and got ", sums.sizes());
  batch_norm_backward_op(as_rows(dy), as_rows(x), norm.moments.mean, norm.moments.variance, norm.gamma, norm.eps,
                         if_defined(norm.row_scales), sums, count);
}

std::tuple<at::Tensor, at::Tensor> plain::channel_moments(const at::Tensor& x) {
  auto [variance, mean] = at::var_mean(widened(x), at::IntArrayRef{0}, /*unbiased=*/false);
  return {mean, variance};
}

at::Tensor plain::batch_norm(const at::Tensor& x, const at::Tensor& mean, const at::Tensor& variance,
                             const at::Tensor& gamma, const at::Tensor& beta, double eps,
                             const std::optional<at::Tensor>& row_scales, const std::optional<at::Tensor>& shortcut,
                             bool relu) {
  at::Tensor y = normalize(x, mean, variance, gamma, beta, eps);
  if (row_scales) y.mul_(row_scales->unsqueeze(1));
  if (shortcut) y.add_(*shortcut);
  return relu ? y.relu_() : y;
}

at::Tensor plain::batch_norm_sums(const at::Tensor& dy, const std::optional<at::Tensor>& y, const at::Tensor& x,
                                  const at::Tensor& mean, const at::Tensor& variance, double eps,
                                  const std::optional<at::Tensor>& row_scales) {
  if (y) dy.copy_(at::threshold_backward(dy, *y, 0));  // Ascend runs the `out` form on the CPU.
  // Some devices read the first form of the moments and some the second. Gamma's value plays no part.
  const at::Tensor rstd = variance.add(eps).rsqrt_();
  auto [dx, dgamma, dbeta] = at::native_batch_norm_backward(scaled(dy, row_scales), x, rstd, mean, variance, mean, rstd,
                                                            /*train=*/false, eps, {false, true, true});
  return at::stack({dgamma, dbeta});
}

// With unit = (x - mean) * rstd: dx = gamma * rstd * (dy - (unit * dgamma + dbeta) / count).
void plain::batch_norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& mean,
                                const at::Tensor& variance, const at::Tensor& gamma, double eps,
                                const std::optional<at::Tensor>& row_scales, const at::Tensor& sums, int64_t count) {
  const at::Tensor gain = variance.add(eps).rsqrt_().mul_(gamma);
  const at::Tensor line = sums.mul(gain).div_(-count);
  at::Tensor dx = x;
  at::addcmul_out(dx, normalize(x, mean, variance, line[0], line[1], eps), scaled(dy, row_scales), gain);
}

}  // namespace diptych::ops
