#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "image/operations.h"
#include "image/preprocess.h"

namespace diptych {

struct PolicyStep {
  std::string_view operation;
  double probability;
  double magnitude;
};

// The 25 pairs of steps of "original", "originalr", "v0" or "v0r". Empty for any other name.
std::vector<std::vector<PolicyStep>> auto_augment_sequences(std::string_view name);

// With `increasing`, each does more as the magnitude grows.
std::span<const std::string_view> rand_augment_operations(bool increasing);

// AutoAugment or RandAugment. In each round one of its sequences is chosen, and each step of that may be taken.
class Policy {
 public:
  // From timm's description, such as "original" or "rand-m9-mstd0.5-inc1".
  explicit Policy(std::string_view description);

  // What to do to one image, in order. The model gives the filter and the colour that fills.
  std::vector<Edit> draw(const PreprocessConfig& model, Random& random) const;

 private:
  double draw_magnitude(double usual, Random& random) const;

  std::vector<std::vector<PolicyStep>> sequences_;
  int rounds_ = 1;
  double deviation_ = 0;
  bool is_uniform_ = false;  // Magnitudes lie anywhere from 0 to the step's own.
  double max_magnitude_ = kFullMagnitude;
};

}  // namespace diptych
