#pragma once

#include "models/classifier_config.h"
#include "models/patch_tokens.h"
#include "models/request.h"

namespace diptych {

// How a ViT's matrix of that shape starts.
Init vit_matrix_init(WeightInit init, int64_t inputs, int64_t outputs);

BlockInit timm_block_init(const TransformerConfig& config, WeightInit init);

// Declares the positions and the convolution. `class_token` may be null.
PatchEmbedding declare_timm_embedding(const Scope& scope, const VisionConfig& config,
                                      const PreprocessConfig& preprocess, WeightInit init, Parameter* class_token);

// timm's VisionTransformer up to its head, under the same parameter names.
class Vit {
 public:
  Vit(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess, WeightInit init);

  int64_t features() const { return pre_logits_ ? config_.pre_logits : config_.vision.transformer.width; }
  int64_t blocks() const { return config_.vision.transformer.layers; }

  // From [images, height, width, 3] to [images, features].
  at::Tensor operator()(const at::Tensor& pixels, const Dropout& dropout) const;

  void set_recompute(bool recompute) { transformer_.set_recompute(recompute); }

 private:
  VitConfig config_;

  // In the order of timm's parameters.
  PatchEmbedding embed_;
  std::optional<LayerNorm> norm_pre_;
  Transformer transformer_;
  LayerNorm norm_;
  std::optional<Dense> pre_logits_;
};

}  // namespace diptych
