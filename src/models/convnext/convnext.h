#pragma once

#include <deque>

#include "models/encoder.h"
#include "models/families.h"
#include "nn/convolution.h"

namespace diptych {

struct ConvNextConfig {
  static constexpr int64_t kPatchSide = 4, kFilterSide = 7, kMlpRatio = 4;

  std::vector<int64_t> depths, widths;  // Of the four stages.
  double norm_eps = 1e-6;
};

// x += gamma * mlp(norm(depthwise(x))), on [images, height, width, channels] in fp32.
class ConvNextBlock : public Layer<at::Tensor(const at::Tensor& x, const Dropout& dropout)> {
 public:
  ConvNextBlock(const Scope& scope, int64_t width, double norm_eps, int64_t index);

  bool is_block() const override { return true; }

 private:
  at::Tensor forward(const at::Tensor& x, const Dropout& dropout) const override;

  int64_t index_;
  Parameter& gamma_;
  Depthwise filter_;
  LayerNorm norm_;
  Mlp mlp_;
};

// timm's ConvNeXt, up to the last layer of its head.
class ConvNext : public ImageEncoder {
 public:
  ConvNext(const Scope& scope, const ConvNextConfig& config, const PreprocessConfig& preprocess);

  LayerGroups layer_groups() const override;

 private:
  struct Stage {
    std::unique_ptr<LayerNorm> norm;  // The first stage has neither this nor the next.
    std::unique_ptr<PatchConvolution> downsample;
    std::deque<ConvNextBlock> blocks;
  };

  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override;

  PreprocessConfig preprocess_;
  Linear stem_;
  LayerNorm stem_norm_;
  std::deque<Stage> stages_;
  std::unique_ptr<LayerNorm> norm_;
};

extern const Family kConvNextFamily;

}  // namespace diptych
