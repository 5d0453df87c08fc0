#pragma once

#include <deque>

#include "models/encoder.h"
#include "models/resnet/config.h"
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

// open_clip's AttentionPool2d, on a feature map, with its mean as the query. It is in fp32.
class AttentionPool : public Layer<at::Tensor(const at::Tensor& map)> {
 public:
  AttentionPool(const Scope& scope, const ResNetConfig& config, int64_t places);

 private:
  at::Tensor forward(const at::Tensor& map) const override;

  int64_t heads_;
  Parameter& positions_;
  Linear k_, q_, v_, out_;
};

// timm's ResNet up to its head, or open_clip's ModifiedResNet. A block is dropped as an MLP's branch would be.
class ResNet : public ImageEncoder {
 public:
  ResNet(const Scope& scope, const ResNetConfig& config, const PreprocessConfig& preprocess);

  LayerGroups layer_groups() const override { return {parameters()}; }
  LayerGroups depth_groups() const override;

 private:
  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override;
  at::Tensor run_stem(at::Tensor x, Statistics statistics) const;

  PreprocessConfig preprocess_;
  Module stem_;
  std::deque<NormedConvolution> stem_layers_;
  std::deque<ResNetBlock> blocks_;
  std::vector<const Module*> ends_of_groups_;  // Every block in timm's, and the last of each stage in open_clip's.
  std::unique_ptr<AttentionPool> pool_;        // Null in timm's.
};

}  // namespace diptych
