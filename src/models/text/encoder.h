#pragma once

#include "models/text/tower.h"
#include "nn/embedding.h"

namespace diptych {

// open_clip's TextTransformer, on packed tokens. Padding that cannot reach the pooled token is left out, which changes
// neither outputs nor gradients.
//
// If the config `needs_padding`, the captions must come padded. With a class token, the result also has the output of
// every token of each caption but its last, [tokens, width].
class TextEncoder : public TextTower {
 public:
  TextEncoder(const Scope& scope, const TextConfig& config, int64_t embed_dim);

  // The outputs of the rows that `sequences` keeps, before the last norm.
  at::Tensor run(std::span<const int32_t> ids, std::span<const int32_t> positions, const Sequences& sequences) const;

  at::Tensor encode_padded(const at::Tensor& ids) const override;

  LayerGroups layer_groups() const override {
    return groups_around(*this, transformer_, {norm_.get()}, {biased_projection_.get()}, projection_);
  }

 private:
  Encoded forward(const PackedTokens& tokens, const Dropout& dropout) const override;
  at::Tensor at_end_tokens(const PackedTokens& tokens) const;
  Encoded at_class_tokens(const PackedTokens& tokens) const;
  at::Tensor project(const at::Tensor& pooled) const;
  std::unique_ptr<Embedding> make_token_embedding();

  // What the config leaves out is null.
  TextConfig config_;
  Parameter* class_embedding_;
  Parameter& positions_;
  Parameter* projection_;
  std::unique_ptr<Embedding> token_embedding_;
  Transformer transformer_;
  std::unique_ptr<LayerNorm> norm_;
  std::unique_ptr<Linear> biased_projection_;
};

}  // namespace diptych
