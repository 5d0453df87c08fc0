#pragma once

#include "models/clip/clip.h"

namespace diptych {

struct SearchOptions {
  int64_t beams = 4;        // 1 is greedy.
  int64_t max_tokens = 30;  // Without the start and end tokens. The context length is a limit too.
};

// A caption for each image, by a CoCa. A search ends when `beams` captions have, and the one with the highest mean
// log-probability of its tokens wins. Each token goes through the model once.
std::vector<std::string> write_captions(const Clip& model, const Batch& batch, const SearchOptions& options);

}  // namespace diptych
