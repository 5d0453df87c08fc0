#pragma once

#include <array>
#include <cmath>

#include "base/random.h"
#include "image/preprocess.h"
#include "image/resize.h"

// Random choices that several of the training transforms make.
namespace diptych {

inline Filter choose_filter(Interpolation interpolation, Random& random) {
  if (interpolation == Interpolation::kRandom) return random.below(2) == 0 ? Filter::kBilinear : Filter::kBicubic;
  return interpolation == Interpolation::kBilinear ? Filter::kBilinear : Filter::kBicubic;
}

// Two independent draws from the standard normal distribution, by Marsaglia's polar method.
inline std::array<float, 2> normal_pair(Random& random) {
  while (true) {
    const uint64_t bits = random.bits();  // Each half gives a number from -1 to 1.
    const float x = static_cast<float>(static_cast<int32_t>(bits)) * 0x1p-31F;
    const float y = static_cast<float>(static_cast<int32_t>(bits >> 32)) * 0x1p-31F;
    const float square = x * x + y * y;
    if (square == 0 || square >= 1) continue;
    const float scale = std::sqrt(-2 * std::log(square) / square);
    return {x * scale, y * scale};
  }
}

}  // namespace diptych
