#include <ATen/ops/avg_pool2d.h>

#include <cmath>

#include "models/resnet/resnet.h"
#include "ops/convolution.h"

namespace diptych {
namespace {

Init weight_init(const Convolution::Shape& shape, const ResNetConfig& config) {
  if (config.is_modified()) return Init::by_fan_in(shape.inputs * shape.side * shape.side);
  return Init::normal(std::sqrt(2 / static_cast<double>(shape.outputs * shape.side * shape.side)));
}

std::vector<Convolution::Shape> branch_shapes(int64_t inputs, int64_t width, int64_t stride,
                                              const ResNetConfig& config) {
  if (!config.bottleneck) return {{inputs, width, 3, stride}, {width, width, 3}};
  return {{inputs, width, 1}, {width, width, 3, stride}, {width, config.expansion() * width, 1}};
}

}  // namespace

NormedConvolution::NormedConvolution(const Scope& conv_scope, const Scope& norm_scope, const Convolution::Shape& shape,
                                     const ResNetConfig& config, double initial_gain)
    : conv(conv_scope, shape, weight_init(shape, config)), norm(norm_scope, shape.outputs, initial_gain) {}

at::Tensor average_pool(const at::Tensor& x, int64_t side) {
  return side == 1 ? x : ops::channels_last(at::avg_pool2d(ops::channels_first(x), {side, side}, {side, side}));
}

ResNetBlock::ResNetBlock(const Scope& scope, int64_t inputs, int64_t width, int64_t stride, const ResNetConfig& config)
    : Layer(scope), pooling_(config.is_modified() ? stride : 1) {
  const int64_t outputs = width * config.expansion();
  const std::vector<Convolution::Shape> shapes = branch_shapes(inputs, width, stride / pooling_, config);
  for (const Convolution::Shape& shape : shapes) {
    const std::string number = std::to_string(branch_.size() + 1);
    // With no gain at its end, a new block passes its input on.
    branch_.emplace_back(child("conv" + number), child("bn" + number), shape, config, &shape == &shapes.back() ? 0 : 1);
  }
  if (stride > 1 || inputs != outputs) {
    downsample_.emplace(child("downsample.0"), child("downsample.1"),
                        Convolution::Shape{inputs, outputs, 1, stride / pooling_}, config);
  }
}

at::Tensor ResNetBlock::forward(const at::Tensor& x, Statistics statistics, const at::Tensor& path_scales) const {
  auto [hidden, shortcut] = branch_[0].conv.fork(x);
  if (downsample_) shortcut = (*downsample_)(average_pool(shortcut, pooling_), statistics, {.relu = false});
  hidden = branch_[0].norm(hidden, statistics, {});
  for (size_t i = 1; i + 1 < branch_.size(); ++i) hidden = branch_[i](hidden, statistics);
  return branch_.back()(average_pool(hidden, pooling_), statistics,
                        {.image_scales = path_scales, .shortcut = shortcut});
}

}  // namespace diptych
