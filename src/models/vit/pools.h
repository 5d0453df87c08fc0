#pragma once

#include "models/vit/config.h"
#include "nn/mlp.h"
#include "nn/norm.h"

// Learned queries that attend to an image's tokens, [images, tokens, width] in fp32.
namespace diptych {

// open_clip's AttentionalPooler, which CoCa uses. It gives the first `count` queries' results, [images, count,
// embed_dim].
class QueryPooler : public Layer<at::Tensor(const at::Tensor& tokens, int64_t count)> {
 public:
  QueryPooler(const Scope& scope, const VitConfig& config);

 private:
  at::Tensor forward(const at::Tensor& tokens, int64_t count) const override;
  std::vector<std::unique_ptr<Linear>> make_projections(int64_t token_width);

  int64_t width_, heads_;
  Parameter& query_;
  Module attention_;
  std::vector<std::unique_ptr<Linear>> projections_;  // Of q, k and v: one for all, or one each.
  Parameter& bias_;
  Linear out_;
  LayerNorm query_norm_, token_norm_;
};

// timm's AttentionPoolLatent, which SigLIP uses: one query and then an MLP, in fp32. It gives [images, width].
// `mask` is that of `attend_with_one_query`.
class LatentPool : public Layer<at::Tensor(const at::Tensor& tokens, const at::Tensor& mask)> {
 public:
  LatentPool(const Scope& scope, const TransformerConfig& sizes);

 private:
  at::Tensor forward(const at::Tensor& tokens, const at::Tensor& mask) const override;

  int64_t heads_;
  Parameter& latent_;
  Linear q_, kv_, out_;
  LayerNorm norm_;
  Mlp mlp_;
};

}  // namespace diptych
