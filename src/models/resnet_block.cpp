#include "models/resnet_block.h"

#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/avg_pool2d_backward.h>

#include <cmath>
#include <utility>

#include "ops/convolution.h"

namespace diptych {
namespace {

constexpr int64_t kExpansion = 4;

Init weight_init(const Convolution::Shape& shape, const ResNetConfig& config) {
  if (config.modified) return Init::by_fan_in(shape.inputs * shape.side * shape.side);
  return Init::normal(std::sqrt(2 / static_cast<double>(shape.outputs * shape.side * shape.side)));
}

std::vector<Convolution::Shape> branch_shapes(int64_t inputs, int64_t width, int64_t stride, bool bottleneck) {
  if (!bottleneck) return {{inputs, width, 3, stride}, {width, width, 3}};
  return {{inputs, width, 1}, {width, width, 3, stride}, {width, kExpansion * width, 1}};
}

}  // namespace

NormedConvolution::NormedConvolution(const Scope& conv_scope, const Scope& norm_scope, const Convolution::Shape& shape,
                                     const ResNetConfig& config, double initial_gain)
    : conv(conv_scope, shape, weight_init(shape, config)), norm(norm_scope, shape.outputs, initial_gain) {}

at::Tensor average_pool(const at::Tensor& x, int64_t side) {
  return side == 1 ? x : ops::channels_last(at::avg_pool2d(ops::channels_first(x), {side, side}, {side, side}));
}

at::Tensor average_pool_backward(const at::Tensor& dy, const at::Tensor& x, int64_t side) {
  if (side == 1) return dy;
  return ops::channels_last(at::avg_pool2d_backward(
      ops::channels_first(dy), ops::channels_first(x), {side, side}, {side, side},
      /*padding=*/{0, 0}, /*ceil_mode=*/false, /*count_include_pad=*/true, /*divisor_override=*/{}));
}

void ResNetBlock::Saved::drop_activations() {
  pooled_x = pooled_hidden = at::Tensor();
  for (BatchNorm::Saved& step : branch) step = {.norm = step.norm};
  downsample = {.norm = downsample.norm};
}

ResNetBlock::ResNetBlock(const Scope& scope, int64_t inputs, int64_t width, int64_t stride, const ResNetConfig& config)
    : outputs_(config.bottleneck ? kExpansion * width : width), pooling_(config.modified ? stride : 1) {
  const std::vector<Convolution::Shape> shapes = branch_shapes(inputs, width, stride / pooling_, config.bottleneck);
  for (const Convolution::Shape& shape : shapes) {
    const std::string number = std::to_string(branch_.size() + 1);
    // With no gain at its end, a new block passes its input on.
    branch_.emplace_back(scope / ("conv" + number), scope / ("bn" + number), shape, config,
                         &shape == &shapes.back() ? 0 : 1);
  }
  if (stride > 1 || inputs != outputs_) {
    downsample_.emplace(scope / "downsample.0", scope / "downsample.1",
                        Convolution::Shape{inputs, outputs_, 1, stride / pooling_}, config);
  }
}

void ResNetBlock::sync_statistics(const Group& group) {
  for (NormedConvolution& step : branch_) step.norm.sync_statistics(group);
  if (downsample_) downsample_->norm.sync_statistics(group);
}

at::Tensor ResNetBlock::forward(const at::Tensor& x, Statistics statistics, const at::Tensor& path_scales,
                                Saved& saved) const {
  saved.x = x;
  saved.pooled_x = average_pool(x, pooling_);
  const at::Tensor shortcut =
      downsample_ ? downsample_->forward(saved.pooled_x, statistics, {.relu = false}, saved.downsample) : x;
  const size_t last = branch_.size() - 1;
  at::Tensor hidden = x;
  for (size_t i = 0; i < last; ++i) hidden = branch_[i].forward(hidden, statistics, {}, saved.branch[i]);
  saved.pooled_hidden = average_pool(hidden, pooling_);
  return branch_[last].forward(saved.pooled_hidden, statistics, {.image_scales = path_scales, .shortcut = shortcut},
                               saved.branch[last]);
}

at::Tensor ResNetBlock::backward(const at::Tensor& grad, Saved& saved) const {
  // The last norm leaves the shortcut's gradient in `grad`.
  const size_t last = branch_.size() - 1;
  at::Tensor dhidden = branch_[last].backward(grad, std::exchange(saved.pooled_hidden, {}), saved.branch[last]);
  dhidden = average_pool_backward(dhidden, saved.branch[last - 1].y, pooling_);
  for (size_t i = last - 1; i > 0; --i) dhidden = branch_[i].backward(dhidden, saved.branch[i - 1].y, saved.branch[i]);
  if (!downsample_) return branch_[0].backward(dhidden, saved.x, saved.branch[0], grad);
  if (pooling_ == 1)
    return downsample_->backward(grad, saved.x, saved.downsample,
                                 branch_[0].backward(dhidden, saved.x, saved.branch[0]));
  const at::Tensor dpooled = downsample_->backward(grad, saved.pooled_x, saved.downsample);
  return branch_[0].backward(dhidden, saved.x, saved.branch[0], average_pool_backward(dpooled, saved.x, pooling_));
}

}  // namespace diptych
