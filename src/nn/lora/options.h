#pragma once

#include <set>

#include "base/names.h"

namespace diptych {

// The kinds of matrices in a block.
enum class LoraTarget : uint8_t { kQuery, kKey, kValue, kOutput, kMlp, kConvolution };
inline constexpr Names<LoraTarget, 6> kLoraTargetNames{{{"q", LoraTarget::kQuery},
                                                        {"k", LoraTarget::kKey},
                                                        {"v", LoraTarget::kValue},
                                                        {"out", LoraTarget::kOutput},
                                                        {"mlp", LoraTarget::kMlp},
                                                        {"conv", LoraTarget::kConvolution}}};

enum class Tower : uint8_t { kImage, kText };
inline constexpr Names<Tower, 2> kTowerNames{{{"image", Tower::kImage}, {"text", Tower::kText}}};

struct LoraOptions {
  int64_t rank = 0;             // 0 is no LoRA.
  std::optional<double> alpha;  // By default the rank.
  double dropout = 0;
  std::set<LoraTarget> targets;   // All, if empty.
  std::set<Tower> towers;         // Likewise.
  std::optional<int64_t> blocks;  // Only the last so many of each tower.

  double scale() const { return alpha ? *alpha / static_cast<double>(rank) : 1; }
  bool operator==(const LoraOptions&) const = default;
};

}  // namespace diptych
