#pragma once

#include "models/encoder.h"
#include "models/text/config.h"
#include "text/tokenizer.h"

namespace diptych {

// What a Clip has for its texts. Only the towers from Transformers drop anything.
class TextTower : public Encoder<const PackedTokens&, const Dropout&> {
 public:
  using Encoder::Encoder;

  // For a trace: [1, features] for the ids of one whole context, with no decision on the host.
  virtual at::Tensor encode_padded(const at::Tensor& ids) const = 0;

  // The norms that open_clip goes on training in frozen layers, unless it is told not to.
  virtual std::vector<LayerNorm*> norms_left_by_locks() { return {}; }
};

}  // namespace diptych
