#pragma once

#include "data/datasets.h"
#include "eval/class_sets.h"

namespace diptych {

// What to evaluate on. Each data set is left out if its address is empty.
struct EvalSets {
  std::string imagenet_val;
  std::string imagenet_v2;
  std::string zeroshot_data;
  std::string clip_benchmark;  // A folder in CLIP_benchmark's layout.
  PromptFiles prompts;
  PairsSpec pairs;

  bool has_zero_shot() const { return !imagenet_val.empty() || !imagenet_v2.empty() || !zeroshot_data.empty(); }
  bool has_pairs() const { return !pairs.address.empty(); }
};

}  // namespace diptych
