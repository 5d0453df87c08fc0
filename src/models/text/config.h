#pragma once

#include "nn/transformer_config.h"

namespace diptych {

// The token whose output stands for a text.
enum class TextPool : uint8_t {
  kHighestId,   // CLIP's end token.
  kLast,        // Of the padded context.
  kClassToken,  // CoCa's, which follows the padded context.
};

enum class TextProjection : uint8_t { kNone, kMatrix, kWithBias };

struct TextConfig {
  TransformerConfig transformer;
  int64_t context_length = 0;
  int64_t vocab_size = 0;
  bool causal = true;
  TextPool pool = TextPool::kHighestId;
  TextProjection projection = TextProjection::kMatrix;
  int64_t positions() const { return context_length + (pool == TextPool::kClassToken ? 1 : 0); }
  int64_t multiply_adds(int64_t embed_dim) const {
    return transformer.multiply_adds(positions()) +
           (projection == TextProjection::kNone ? 0 : transformer.width * embed_dim);
  }
  bool operator==(const TextConfig&) const = default;
};

}  // namespace diptych
