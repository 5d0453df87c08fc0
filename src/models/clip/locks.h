#pragma once

#include <cstdint>
#include <optional>

namespace diptych {

// For each tower that a --lock flag freezes, how many of its last groups stay in training. A transformer's groups are
// its embeddings, each block (the last with the norm after it), and what makes the embedding of the result.
struct Locks {
  std::optional<int64_t> image, text;
  bool freezes_text_norms = false;  // Those of a BERT or a RoBERTa, which otherwise go on training.
};

}  // namespace diptych
