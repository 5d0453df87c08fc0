#pragma once

#include "models/families.h"

namespace diptych {

// timm's FastVit, as MobileCLIP has it. The first three stages mix pixels by convolutions, and later ones by attention.
struct FastVitConfig {
  static constexpr int64_t kHeadWidth = 32, kLargeSide = 7;

  std::vector<int64_t> depths, widths;  // Of the stages.

  // The models of five stages differ from those of four in more ways.
  bool is_deep() const { return depths.size() > 4; }
  int64_t mlp_ratio() const { return is_deep() ? 4 : 3; }
  bool excites(size_t stage) const { return !is_deep() && stage >= 2; }  // As it halves the image.
  static bool attends(size_t stage) { return stage >= 3; }
  int64_t features() const { return 2 * widths.back(); }
};

extern const Family kFastVitFamily;

}  // namespace diptych
