#pragma once

#include "models/transformer.h"

namespace diptych {

// CoCa's MultimodalTransformer, which predicts each next token from the text so far and the image.
class TextDecoder {
 public:
  // open_clip leaves the projection uninitialised. Here it starts as that of a text tower.
  TextDecoder(const Scope& scope, const TransformerConfig& config, int64_t vocab_size)
      : projection_(
            scope.declare("text_projection", {config.width, vocab_size}, Init::normal(1 / std::sqrt(config.width)))),
        transformer_(scope, config, BlockInit::as_pytorch(config), Block::Attends::kContext),
        ln_final_(scope / "ln_final", config.width, config.norm_eps) {
    projection_->use_as_matrix(Rounding::kNever);
  }

  // From the text tower's tokens to what `projection` turns into logits. The images' tokens are the context.
  at::Tensor operator()(const at::Tensor& tokens, const Sequences& sequences) const {
    return ln_final_(transformer_(tokens, sequences));
  }

  Parameter& projection() const { return *projection_; }
  Transformer& transformer() { return transformer_; }

 private:
  Parameter* projection_;
  Transformer transformer_;
  LayerNorm ln_final_;
};

}  // namespace diptych
