#pragma once

#include "nn/transformer_config.h"

namespace diptych {

// The token whose output stands for a text.
enum class TextPool : uint8_t {
  kHighestId,   // CLIP's end token.
  kEndToken,    // The first with the id `end_id`.
  kLast,        // Of the padded context.
  kClassToken,  // CoCa's, which follows the padded context.
};

enum class TextProjection : uint8_t { kNone, kMatrix, kWithBias, kMlp };

enum class HubModel : uint8_t { kBert, kRoberta, kM2m100 };
enum class HubPool : uint8_t { kMean, kMax, kFirst, kFirstThroughDense };

// What is particular to a tower that is one of Transformers' text models.
struct HubTextConfig {
  HubModel model = HubModel::kBert;
  HubPool pool = HubPool::kMean;
  int32_t padding_id = 0;
  int64_t positions = 0, token_types = 0;  // The rows of BERT's tables.
  bool scales_embeddings = false;
  double deviation = 0.02;  // Of new weights.

  int32_t first_position() const { return model == HubModel::kBert ? 0 : padding_id + 1; }
  bool operator==(const HubTextConfig&) const = default;
};

struct TextConfig {
  TransformerConfig transformer;
  int64_t context_length = 0;
  int64_t vocab_size = 0;
  bool causal = true;
  TextPool pool = TextPool::kHighestId;
  TextProjection projection = TextProjection::kMatrix;
  int32_t end_id = 0;
  std::optional<HubTextConfig> hub;  // It has its own pooling.

  // Without a causal mask, open_clip's own towers attend to the padding too.
  bool needs_padding() const { return !hub && (!causal || pool == TextPool::kLast); }
  int64_t positions() const { return context_length + (pool == TextPool::kClassToken ? 1 : 0); }
  int64_t hidden_width(int64_t embed_dim) const { return (transformer.width + embed_dim) / 2; }  // Of kMlp.
  int64_t multiply_adds(int64_t embed_dim) const {
    const int64_t projecting = projection == TextProjection::kMlp
                                   ? hidden_width(embed_dim) * (transformer.width + embed_dim)
                                   : transformer.width * embed_dim;
    return transformer.multiply_adds(positions()) + (projection == TextProjection::kNone ? 0 : projecting);
  }
  bool operator==(const TextConfig&) const = default;
};

}  // namespace diptych
