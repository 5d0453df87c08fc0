#pragma once

#include "api/inference.h"

namespace diptych {

struct Guess {
  int64_t index;
  std::string label;
  float probability;
  float logit;
};

// Gives `take` each image's name and its `top` likeliest classes, in the order of the input.
void label_images(const InferenceOptions& options, const std::vector<std::string>& addresses, const TableOptions& table,
                  int64_t top, const std::function<void(const std::string&, const std::vector<Guess>&)>& take);

}  // namespace diptych
