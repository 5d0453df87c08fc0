#pragma once

#include "models/encoded.h"
#include "models/transformer.h"
#include "text/tokenizer.h"

namespace diptych {

// open_clip's TextTransformer, on packed tokens. Padding that cannot reach the pooled token is left out, which changes
// neither outputs nor gradients.
class TextTower {
 public:
  TextTower(const Scope& scope, const TextConfig& config, int64_t embed_dim);

  // With TextPool::kLast, the captions must come padded. With a class token, the result also has the output of every
  // token of each caption but its last, [tokens, width].
  Encoded operator()(const PackedTokens& tokens) const;

  // The outputs of the rows that `sequences` keeps, before the last norm.
  at::Tensor run(std::span<const int32_t> ids, std::span<const int32_t> positions, const Sequences& sequences) const;

  Transformer& transformer() { return transformer_; }

 private:
  at::Tensor at_end_tokens(const PackedTokens& tokens) const;
  Encoded at_class_tokens(const PackedTokens& tokens) const;
  at::Tensor project(const at::Tensor& pooled) const;

  TextConfig config_;

  // In the order of the parameters of open_clip's CLIP. Those that the config leaves out are null.
  Parameter* class_embedding_;
  Parameter* positional_embedding_;
  Parameter* projection_;
  Transformer transformer_;
  Parameter* token_embedding_;
  LayerNorm ln_final_;
  std::optional<Dense> biased_projection_;
};

}  // namespace diptych
