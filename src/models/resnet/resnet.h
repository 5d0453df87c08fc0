#pragma once

#include "models/encoder.h"
#include "models/resnet/block.h"

namespace diptych {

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

 private:
  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override;
  at::Tensor run_stem(at::Tensor x, Statistics statistics) const;

  PreprocessConfig preprocess_;
  Module stem_;
  std::deque<NormedConvolution> stem_layers_;
  std::deque<ResNetBlock> blocks_;
  std::unique_ptr<AttentionPool> pool_;  // Null in timm's.
};

}  // namespace diptych
