#pragma once

#include "api/inference.h"

namespace diptych {

struct LabelOptions {
  std::vector<std::string> labels;  // For a CLIP model. A classifier has its own.
  std::string templates;            // A file, as for `eval`.
  int64_t top = 1;
};

struct Guess {
  int64_t index;
  std::string label;
  float probability;
  float logit;
};

// Is given a batch, the number of an image in it, and that image's likeliest classes.
using TakeGuesses = std::function<void(const Batch&, int64_t, const std::vector<Guess>&)>;

// In the order of the input.
[[nodiscard]] Faults label_images(const InferenceOptions& options, const std::vector<std::string>& addresses,
                                  const TableOptions& table, const LabelOptions& labelling, const TakeGuesses& take);

}  // namespace diptych
