#pragma once

#include "models/transformer.h"

namespace diptych {

// open_clip's VisionTransformer.
class ImageTower {
 public:
  ImageTower(const Scope& scope, const VisionConfig& config, const PreprocessConfig& preprocess, int64_t embed_dim);

  // From bytes [images, height, width, 3] to [images, embed_dim].
  at::Tensor operator()(const at::Tensor& pixels) const;

  Transformer& transformer() { return transformer_; }

 private:
  at::Tensor embed(const at::Tensor& pixels) const;
  at::Tensor pool(const at::Tensor& x, int64_t images) const;

  VisionConfig config_;
  PreprocessConfig preprocess_;
  at::ScalarType compute_type_;
  int64_t tokens_;  // For each image: the class token and the patches.

  // In the order of open_clip's parameters.
  Parameter* class_embedding_;
  Parameter* positional_embedding_;
  Parameter* proj_;
  Linear conv1_;
  std::optional<LayerNorm> ln_pre_;
  Transformer transformer_;
  LayerNorm ln_post_;
};

}  // namespace diptych
