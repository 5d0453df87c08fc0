#pragma once

#include <ATen/core/Tensor.h>

namespace diptych {

// What a tower makes of a batch, in fp32.
struct Encoded {
  at::Tensor embeddings;  // [samples, embed_dim]
  at::Tensor tokens;      // For CoCa's decoder, if they were asked for.
};

}  // namespace diptych
