#include "optim/muon.h"

#include <cmath>

#include "ops/matmul.h"

namespace diptych {

bool suits_muon(const Parameter& parameter) {
  constexpr int64_t kShortestSide = 4, kLargestRatio = 128;
  const std::vector<int64_t>& shape = parameter.shape();
  if (shape.size() < 2 || shape[0] == 1 || shape[1] == 1) return false;
  const auto [shorter, longer] = std::minmax({shape[0], parameter.size() / shape[0]});
  return shorter >= kShortestSide && longer <= kLargestRatio * shorter;
}

// Newton and Schulz's iteration, x = a x + (b g + c g g) x with g = x x', with the coefficients that timm calls
// quintic.
at::Tensor muon_direction(const at::Tensor& momentum, double eps, at::ScalarType type) {
  constexpr std::array<std::array<double, 3>, kMuonIterations> kCoefficients{{{4.0848, -6.8946, 2.9270},
                                                                              {3.9505, -6.3029, 2.6377},
                                                                              {3.7418, -5.5913, 2.3037},
                                                                              {2.8769, -3.1427, 1.2046},
                                                                              {2.8366, -3.0525, 1.2012}}};
  const bool is_tall = momentum.size(0) > momentum.size(1);
  at::Tensor x = (is_tall ? momentum.t() : momentum).div(momentum.norm().clamp_min(eps)).to(type).contiguous();
  for (const auto& [a, b, c] : kCoefficients) {
    const at::Tensor gram = ops::matmul(x, x.t());
    x = ops::matmul(ops::matmul(gram, gram).mul_(c).add_(gram, b), x).add_(x, a);
  }
  return (is_tall ? x.t() : x).to(at::kFloat).mul(0.2 * std::sqrt(x.size(1))).contiguous();
}

}  // namespace diptych
