#pragma once

#include "models/text/config.h"
#include "nn/transformer.h"

namespace diptych {

// CoCa's MultimodalTransformer, which predicts each next token from the text so far and the image. It goes from the
// text encoder's tokens to what `projection` turns into logits. The images' tokens are the context.
class TextDecoder : public Layer<at::Tensor(const at::Tensor& tokens, const Sequences& sequences)> {
 public:
  // open_clip leaves the projection uninitialised. Here it starts as that of a text encoder.
  TextDecoder(const Scope& scope, const TransformerConfig& config, int64_t vocab_size)
      : Layer(scope),
        projection_(declare("text_projection", {config.width, vocab_size}, Init::normal(1 / std::sqrt(config.width)))),
        transformer_(child("resblocks"), config, blocks(config, /*attend_context=*/false)),
        cross_attention_(child("cross_attn")),
        norm_(child("ln_final"), config.width, config.norm_eps) {
    transformer_.add_cross_attention(cross_attention_, blocks(config, /*attend_context=*/true));
    projection_.use_as_matrix(runtime(), Arithmetic::kNoIntegers);
  }

  Parameter& projection() const { return projection_; }

  static int64_t multiply_adds(const TransformerConfig& config, const TextConfig& text, int64_t image_tokens) {
    const int64_t tokens = text.context_length - 1, width = config.width;
    const int64_t across =
        attention_multiply_adds(tokens, image_tokens, width, width) + 2 * tokens * width * config.mlp_width;
    return config.multiply_adds(tokens) + config.layers * across + tokens * width * text.vocab_size;
  }

 private:
  static MakeBlock blocks(const TransformerConfig& config, bool attend_context) {
    return usual_blocks(config, BlockInit::as_pytorch(config), Library::kOpenClip, attend_context);
  }

  at::Tensor forward(const at::Tensor& tokens, const Sequences& sequences) const override {
    return norm_(transformer_(tokens, sequences, {}));
  }

  Parameter& projection_;
  Transformer transformer_;
  Module cross_attention_;
  LayerNorm norm_;
};

}  // namespace diptych
