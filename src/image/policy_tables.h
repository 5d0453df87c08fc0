#pragma once

#include <span>
#include <string_view>
#include <vector>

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

}  // namespace diptych
