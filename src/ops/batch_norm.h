#pragma once

#include <ATen/core/Tensor.h>

// BatchNorm on contiguous tensors [..., channels], whose other dimensions count as rows. Each pass is in two steps,
// so that ranks can pool their sums in between. Whatever is [channels] is in fp32.
namespace diptych::ops {

struct Moments {
  at::Tensor mean, variance;  // [channels]; the variance is the biased one.
};
Moments channel_moments(const at::Tensor& x);

struct ChannelNorm {
  Moments moments;
  at::Tensor gamma, beta;
  double eps;
  at::Tensor row_scales;  // [rows] in fp32, or undefined
};

// y = norm(x) * row_scales + shortcut, and then perhaps ReLU. `shortcut` may be undefined.
at::Tensor batch_norm(const at::Tensor& x, const ChannelNorm& norm, const at::Tensor& shortcut, bool relu);

// Takes `dy` back through ReLU in place, which makes it the shortcut's gradient; without ReLU, `y` is undefined.
// Returns dgamma and dbeta as [2, channels].
at::Tensor batch_norm_sums(const at::Tensor& dy, const at::Tensor& y, const at::Tensor& x, const ChannelNorm& norm);

// Then overwrites `x` with its gradient. `sums` are over all the `count` rows that the moments were taken from.
void batch_norm_backward(const at::Tensor& dy, const at::Tensor& x, const ChannelNorm& norm, const at::Tensor& sums,
                         int64_t count);

// These take [rows, channels].
namespace plain {

std::tuple<at::Tensor, at::Tensor> channel_moments(const at::Tensor& x);

at::Tensor batch_norm(const at::Tensor& x, const at::Tensor& mean, const at::Tensor& variance, const at::Tensor& gamma,
                      const at::Tensor& beta, double eps, const std::optional<at::Tensor>& row_scales,
                      const std::optional<at::Tensor>& shortcut, bool relu);

at::Tensor batch_norm_sums(const at::Tensor& dy, const std::optional<at::Tensor>& y, const at::Tensor& x,
                           const at::Tensor& mean, const at::Tensor& variance, double eps,
                           const std::optional<at::Tensor>& row_scales);

void batch_norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& mean, const at::Tensor& variance,
                         const at::Tensor& gamma, double eps, const std::optional<at::Tensor>& row_scales,
                         const at::Tensor& sums, int64_t count);

}  // namespace plain
}  // namespace diptych::ops
