#pragma once

#include <deque>

#include "models/resnet/config.h"
#include "nn/batch_norm.h"
#include "nn/convolution.h"

namespace diptych {

// A convolution and the BatchNorm after it, as timm initialises them, or for a modified ResNet as PyTorch does.
struct NormedConvolution {
  NormedConvolution(const Scope& conv_scope, const Scope& norm_scope, const Convolution::Shape& shape,
                    const ResNetConfig& config, double initial_gain = 1);

  at::Tensor operator()(const at::Tensor& x, Statistics statistics, const AfterNorm& after = {}) const {
    return norm(conv(x), statistics, after);
  }

  Convolution conv;
  BatchNorm norm;
};

// The mean of each square of `side` pixels. With a side of 1 it does nothing.
at::Tensor average_pool(const at::Tensor& x, int64_t side);

// timm's BasicBlock or Bottleneck, or open_clip's Bottleneck. `path_scales` is [images], or undefined.
class ResNetBlock
    : public Layer<at::Tensor(const at::Tensor& x, Statistics statistics, const at::Tensor& path_scales)> {
 public:
  // `width` is that of the 3x3 convolutions.
  ResNetBlock(const Scope& scope, int64_t inputs, int64_t width, int64_t stride, const ResNetConfig& config);

  bool is_block() const override { return true; }

 private:
  at::Tensor forward(const at::Tensor& x, Statistics statistics, const at::Tensor& path_scales) const override;

  int64_t pooling_;
  std::deque<NormedConvolution> branch_;
  std::optional<NormedConvolution> downsample_;
};

}  // namespace diptych
