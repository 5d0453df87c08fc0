#include "base/distributions.h"

#include <cmath>
#include <numbers>

namespace diptych {
namespace {

double log_of_uniform(Random& random) { return std::log1p(-random.uniform()); }

// Marsaglia and Tsang's method for alpha + 1, brought down to alpha. As a logarithm, since a small alpha underflows.
double log_of_gamma(double alpha, Random& random) {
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

}  // namespace

double draw_beta(double alpha, Random& random) {
  const double own = log_of_gamma(alpha, random);
  return 1 / (1 + std::exp(log_of_gamma(alpha, random) - own));
}

}  // namespace diptych
