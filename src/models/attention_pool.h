#pragma once

#include "models/config.h"
#include "models/layers.h"

// Queries that attend to an image's tokens, [images, tokens, width] in fp32. All of it is joined to autograd.
namespace diptych {

// Attention with one query for each image, [images, width], up to the projection of its result. The query is taken
// back through the keys' matrix, and the values' matrix comes after the weighted sum, so no token is ever projected.
// The keys' bias changes no softmax, and is not needed.
at::Tensor attend_with_one_query(const at::Tensor& queries, const at::Tensor& tokens, const at::Tensor& key_weight,
                                 const at::Tensor& value_weight, const at::Tensor& value_bias, int64_t heads);

// open_clip's AttentionalPooler, which CoCa uses.
class QueryPooler {
 public:
  QueryPooler(const Scope& scope, const VitTowerConfig& config, int64_t embed_dim);

  int64_t queries() const { return query_->shape()[0]; }

  // The results of the first `count` queries, [images, count, embed_dim].
  at::Tensor operator()(const at::Tensor& tokens, int64_t count) const;

 private:
  int64_t heads_;

  // In the order of open_clip's parameters.
  Parameter* query_;
  std::vector<Linear> qkv_;
  Parameter* qkv_bias_;
  Linear out_proj_;
  LayerNorm ln_q_;
  LayerNorm ln_k_;
};

}  // namespace diptych
