#pragma once

#include "models/transformer.h"

namespace diptych {

LayerNorm make_norm(const Scope& scope, const TransformerConfig& config);

// A vision transformer's input, [images * tokens, width]: each image's class token and its embedded patches.
at::Tensor image_tokens(const at::Tensor& patches, int64_t images, Parameter& class_token, Parameter& positions);

// From those to [images, width], through the blocks, the pooling and the last norm.
at::Tensor pooled(const Transformer& transformer, const at::Tensor& tokens, const VisionConfig& config,
                  const LayerNorm& norm, const Dropout& dropout = {});

// open_clip's VisionTransformer.
class ImageTower {
 public:
  ImageTower(const Scope& scope, const VisionConfig& config, const PreprocessConfig& preprocess, int64_t embed_dim);

  // From bytes [images, height, width, 3] to [images, embed_dim].
  at::Tensor operator()(const at::Tensor& pixels) const;

  Transformer& transformer() { return transformer_; }

 private:
  VisionConfig config_;
  PreprocessConfig preprocess_;
  at::ScalarType compute_type_;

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
