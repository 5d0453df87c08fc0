#pragma once

#include <deque>

#include "models/encoder.h"
#include "models/fastvit/branches.h"
#include "models/fastvit/config.h"

// Images are [images, height, width, channels], in fp32.
namespace diptych {

// Squeeze and excitation, and then GELU.
class Excitation : public Layer<at::Tensor(const at::Tensor&)> {
 public:
  Excitation(const Scope& scope, int64_t width, int64_t hidden);

 private:
  at::Tensor forward(const at::Tensor& x) const override;

  Linear first_, second_;
};

// timm's RepMixerBlock or its AttentionBlock: a mixer of pixels, and then an MLP behind a depthwise convolution.
class FastVitBlock : public Layer<at::Tensor(const at::Tensor& x, const ImagePass& pass)> {
 public:
  FastVitBlock(const Scope& scope, const FastVitConfig& config, size_t stage, int64_t index);

  bool is_block() const override { return true; }

 private:
  at::Tensor forward(const at::Tensor& x, const ImagePass& pass) const override;
  at::Tensor attended(const at::Tensor& x, Statistics statistics) const;

  // A block has either the first, or one of the norms and the two members after them.
  int64_t index_;
  std::unique_ptr<RepMixer> mixer_;
  std::unique_ptr<BatchNorm> batch_norm_;
  std::unique_ptr<LayerNorm> layer_norm_;
  std::unique_ptr<Attention> attention_;
  std::unique_ptr<ChannelScale> attention_scale_;
  ParallelConvolutions filter_;
  Mlp mlp_;
  ChannelScale mlp_scale_;
};

// Halves each side of an image, and widens its pixels.
class FastVitDownsample : public Layer<at::Tensor(const at::Tensor& x, Statistics statistics)> {
 public:
  FastVitDownsample(const Scope& scope, int64_t inputs, int64_t outputs, bool excites);

 private:
  at::Tensor forward(const at::Tensor& x, Statistics statistics) const override;

  ParallelConvolutions filter_;
  std::unique_ptr<Excitation> excitation_;
  ParallelConvolutions pointwise_;
};

// timm's FastVit, up to the last layer of its head.
class FastVit : public ImageEncoder {
 public:
  FastVit(const Scope& scope, const FastVitConfig& config, const PreprocessConfig& preprocess);

  LayerGroups layer_groups() const override;

 private:
  struct Stage {
    std::unique_ptr<FastVitDownsample> downsample;  // Null in the first.
    std::unique_ptr<Depthwise> positions;           // Before attention.
    std::deque<FastVitBlock> blocks;
  };

  Encoded forward(const at::Tensor& pixels, const ImagePass& pass) const override;
  std::deque<Stage> make_stages(const FastVitConfig& config);

  PreprocessConfig preprocess_;
  ParallelConvolutions stem_dense_, stem_depthwise_, stem_pointwise_;
  std::deque<Stage> stages_;
  Excitation excitation_;
  ParallelConvolutions last_;
};

}  // namespace diptych
