#include "nn/batch_norm.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <utility>

#include "base/error.h"
#include "nn/recompute.h"

namespace diptych {
namespace {

// PyTorch's defaults.
constexpr double kEps = 1e-5;
constexpr double kMomentum = 0.1;

ops::Moments pooled(const ops::Moments& own, const Group& group) {
  if (group.size() == 1) return own;
  const at::Tensor all = group.all_gather(at::stack({own.mean, own.variance}).unsqueeze(0));  // [ranks, 2, channels]
  const at::Tensor mean = all.select(1, 0).mean(0);
  return {mean, all.select(1, 0).sub(mean).square_().add_(all.select(1, 1)).mean(0)};
}

void follow(at::Tensor running, const at::Tensor& observed, const at::Tensor& is_finite) {
  at::where_out(running, is_finite, running.lerp(observed, kMomentum), running);
}

at::Tensor for_each_pixel(const at::Tensor& image_scales, const at::Tensor& x) {
  if (!image_scales.defined()) return {};
  return image_scales.unsqueeze(1).expand({x.size(0), x.size(1) * x.size(2)}).contiguous().flatten();
}

}  // namespace

BatchNorm::BatchNorm(const Scope& scope, int64_t channels, double initial_gain)
    : Layer(scope),
      gamma_(declare("weight", {channels}, Init::constant(initial_gain))),
      beta_(declare("bias", {channels}, Init::constant(0))),
      running_mean_(declare_buffer("running_mean", at::zeros(channels, at::kFloat))),
      running_variance_(declare_buffer("running_var", at::ones(channels, at::kFloat))),
      batches_(declare_buffer("num_batches_tracked", at::zeros({}, at::kLong))) {}

at::Tensor BatchNorm::forward(const at::Tensor& x, Statistics statistics, const AfterNorm& after) const {
  at::Tensor input = x.detach();
  const ops::Tensors taken = computed_once([&] {
    const auto [mean, variance] = moments(input, statistics);
    return ops::Tensors{mean, variance};
  });
  const ops::ChannelNorm norm{
      {taken[0], taken[1]}, gamma_.value(), beta_.value(), kEps, for_each_pixel(after.image_scales, x)};
  const at::Tensor y =
      ops::batch_norm(input, norm, after.shortcut.defined() ? after.shortcut.detach() : at::Tensor(), after.relu);

  // It works in place: `dy` becomes the shortcut's gradient, and the input its own.
  auto backward = [this, input = std::move(input), output = after.relu ? y : at::Tensor(), norm,
                   statistics](at::Tensor dy) mutable {
    dy = ops::writable(std::move(dy));
    const at::Tensor dx = ops::writable(std::move(input));
    const at::Tensor own = ops::batch_norm_sums(dy, std::exchange(output, {}), dx, norm);  // dgamma and dbeta
    // Running statistics do not depend on the batch, so no gradient goes through them.
    const at::Tensor all = statistics == Statistics::kRunning ? own.new_zeros(own.sizes()) : own.clone();
    if (statistics != Statistics::kRunning) group_.all_reduce(all);
    ops::batch_norm_backward(dy, dx, norm, all, values_per_channel(dy));
    return ops::Tensors{dx, dy, own[0], own[1]};
  };
  return ops::with_backward(y, {x, after.shortcut, gamma_.leaf(), beta_.leaf()}, std::move(backward));
}

BatchNorm::Affine BatchNorm::as_affine() const {
  const at::Tensor scale = gamma_.value().div(running_variance_.add(kEps).sqrt_());
  return {scale, beta_.value().sub(running_mean_.mul(scale))};
}

ops::Moments BatchNorm::moments(const at::Tensor& x, Statistics statistics) const {
  if (statistics == Statistics::kRunning) return {running_mean_, running_variance_};
  const int64_t count = values_per_channel(x);
  if (count < 2) {
    fail("BatchNorm needs more than one value for each channel, and ", gamma_.name(), " gets ", count,
         ". Raise --batch-size, or use larger images.");
  }
  ops::Moments batch = pooled(ops::channel_moments(x), group_);
  if (statistics == Statistics::kBatchAgain) return batch;
  const at::Tensor unbiased = batch.variance.mul(static_cast<double>(count) / static_cast<double>(count - 1));
  // A batch that overflows is skipped by the optimizer, and must leave no trace here either.
  const at::Tensor is_finite = unbiased.lt(INFINITY);
  follow(running_mean_, batch.mean, is_finite);
  follow(running_variance_, unbiased, is_finite);
  batches_.add_(1);
  return batch;
}

void sync_statistics(Module& model, const Group& group) {
  for (BatchNorm* norm : model.modules<BatchNorm>()) norm->sync_statistics(group);
}

}  // namespace diptych
