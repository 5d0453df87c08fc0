#include "models/resnet_block.h"

#include <cmath>

namespace diptych {
namespace {

constexpr int64_t kExpansion = 4;

Init by_fan_out(const Convolution::Shape& shape) {
  return Init::normal(std::sqrt(2 / static_cast<double>(shape.outputs * shape.side * shape.side)));
}

std::vector<Convolution::Shape> branch_shapes(int64_t inputs, int64_t width, int64_t stride, bool bottleneck) {
  if (!bottleneck) return {{inputs, width, 3, stride}, {width, width, 3}};
  return {{inputs, width, 1}, {width, width, 3, stride}, {width, kExpansion * width, 1}};
}

}  // namespace

NormedConvolution::NormedConvolution(const Scope& conv_scope, const Scope& norm_scope, const Convolution::Shape& shape,
                                     double initial_gain)
    : conv(conv_scope, shape, by_fan_out(shape)), norm(norm_scope, shape.outputs, initial_gain) {}

void ResNetBlock::Saved::drop_activations() {
  for (BatchNorm::Saved& step : branch) step = {.norm = step.norm};
  downsample = {.norm = downsample.norm};
}

ResNetBlock::ResNetBlock(const Scope& scope, int64_t inputs, int64_t width, int64_t stride, bool bottleneck)
    : outputs_(bottleneck ? kExpansion * width : width) {
  const std::vector<Convolution::Shape> shapes = branch_shapes(inputs, width, stride, bottleneck);
  for (const Convolution::Shape& shape : shapes) {
    const std::string number = std::to_string(branch_.size() + 1);
    // With no gain at its end, a new block passes its input on.
    branch_.emplace_back(scope / ("conv" + number), scope / ("bn" + number), shape, &shape == &shapes.back() ? 0 : 1);
  }
  if (stride > 1 || inputs != outputs_) {
    downsample_.emplace(scope / "downsample.0", scope / "downsample.1",
                        Convolution::Shape{inputs, outputs_, 1, stride});
  }
}

void ResNetBlock::sync_statistics(const Group& group) {
  for (NormedConvolution& step : branch_) step.norm.sync_statistics(group);
  if (downsample_) downsample_->norm.sync_statistics(group);
}

at::Tensor ResNetBlock::forward(const at::Tensor& x, const at::Tensor& path_scales, Saved& saved) const {
  saved.x = x;
  const at::Tensor shortcut = downsample_ ? downsample_->forward(x, {.relu = false}, saved.downsample) : x;
  const size_t last = branch_.size() - 1;
  at::Tensor hidden = x;
  for (size_t i = 0; i < last; ++i) hidden = branch_[i].forward(hidden, {}, saved.branch[i]);
  return branch_[last].forward(hidden, {.image_scales = path_scales, .shortcut = shortcut}, saved.branch[last]);
}

at::Tensor ResNetBlock::backward(const at::Tensor& grad, Saved& saved) const {
  // The last norm leaves the shortcut's gradient in `grad`.
  at::Tensor dhidden = grad;
  for (size_t i = branch_.size() - 1; i > 0; --i) {
    dhidden = branch_[i].conv.backward(branch_[i].norm.backward(dhidden, saved.branch[i]), saved.branch[i - 1].y);
  }
  dhidden = branch_[0].norm.backward(dhidden, saved.branch[0]);
  if (!downsample_) return branch_[0].conv.backward(dhidden, saved.x, grad);
  const at::Tensor dx = branch_[0].conv.backward(dhidden, saved.x);
  return downsample_->conv.backward(downsample_->norm.backward(grad, saved.downsample), saved.x, dx);
}

}  // namespace diptych
