#pragma once

#include "models/classifier_config.h"
#include "models/request.h"
#include "models/transformer.h"

namespace diptych {

// How a ViT's matrix of that shape starts.
Init vit_matrix_init(WeightInit init, int64_t inputs, int64_t outputs);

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
  PreprocessConfig preprocess_;
  at::ScalarType compute_type_;

  // In the order of timm's parameters.
  Parameter* cls_token_;
  Parameter* pos_embed_;
  Linear patch_embed_;
  std::optional<LayerNorm> norm_pre_;
  Transformer transformer_;
  LayerNorm norm_;
  std::optional<Dense> pre_logits_;
};

}  // namespace diptych
