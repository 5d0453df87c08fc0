#pragma once

#include <array>
#include <cmath>
#include <numbers>

#include "base/random.h"
#include "image/preprocess.h"
#include "image/resize.h"

// Random choices that the training transforms and mixup make. The standard library's distributions differ from one
// library to the next, and a resumed run must draw the same.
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

inline double log_of_uniform(Random& random) { return std::log1p(-random.uniform()); }

// Marsaglia and Tsang's method for alpha + 1, brought down to alpha. As a logarithm, since a small alpha underflows.
inline double log_of_gamma(double alpha, Random& random) {
  const double d = alpha + 2.0 / 3;
  while (true) {
    const double radius = std::sqrt(-2 * log_of_uniform(random));
    const double normal = radius * std::cos(random.uniform(0, 2 * std::numbers::pi));
    const double v = std::pow(1 + normal / std::sqrt(9 * d), 3);
    if (v > 0 && log_of_uniform(random) < normal * normal / 2 + d * (1 - v + std::log(v))) {
      return std::log(d * v) + log_of_uniform(random) / alpha;
    }
  }
}

// Beta(alpha, alpha), for alpha above 0.
inline double draw_beta(double alpha, Random& random) {
  const double own = log_of_gamma(alpha, random);
  return 1 / (1 + std::exp(log_of_gamma(alpha, random) - own));
}

}  // namespace diptych
