#pragma once

#include <cstdint>
#include <optional>

namespace diptych {

class Clip;

// For each tower that is locked, how many of its last groups stay in training. A transformer's groups are its
// embeddings, each block (the last with the norm after it), and what makes the embedding of the result.
struct Locks {
  std::optional<int64_t> image, text;
};

void lock_towers(Clip& model, const Locks& locks);

}  // namespace diptych
