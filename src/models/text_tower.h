#pragma once

#include "models/transformer.h"
#include "text/tokenizer.h"

namespace diptych {

// open_clip's causal TextTransformer, on packed tokens. It pools at a caption's first end token, and under a causal
// mask nothing later can reach that token, so leaving the padding out changes neither outputs nor gradients.
class TextTower {
 public:
  TextTower(const Scope& scope, const TextConfig& config, int64_t embed_dim);

  // [captions, embed_dim]. Without gradients, a prefix that captions share is computed once.
  at::Tensor operator()(const PackedTokens& tokens) const;

  Transformer& transformer() { return transformer_; }

 private:
  at::Tensor run(const std::vector<int32_t>& ids, const std::vector<int32_t>& positions, Sequences sequences) const;

  // In the order of open_clip's parameters.
  Parameter* positional_embedding_;
  Parameter* text_projection_;
  Transformer transformer_;
  Parameter* token_embedding_;
  LayerNorm ln_final_;
};

}  // namespace diptych
