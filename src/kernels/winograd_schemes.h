#pragma once

#include <array>
#include <cstddef>

// In one dimension, a tile of a convolution is y = kY' ((kX x) * (kWeight w)), where * is by element. In two, each
// matrix is applied along both axes.
namespace diptych::kernels {

template <size_t kRows, size_t kColumns>
using Coefficients = std::array<std::array<float, kColumns>, kRows>;

template <size_t kRows, size_t kColumns>
constexpr Coefficients<kColumns, kRows> transposed(const Coefficients<kRows, kColumns>& matrix) {
  Coefficients<kColumns, kRows> result{};
  for (size_t i = 0; i < kRows; ++i) {
    for (size_t j = 0; j < kColumns; ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

template <const auto& kMatrix>
inline constexpr auto kTransposed = transposed(kMatrix);

// F(4, 3), from interpolation at 0, +-a, +-b and infinity. These points lose several times less to rounding than the
// customary 1 and 2, and their powers are exact.
struct UnitStride {
  static constexpr float kA = 0.625F, kB = 1.5F, kAA = kA * kA, kBB = kB * kB;
  static constexpr float kAtA = 2 * kAA * (kAA - kBB), kAtB = 2 * kBB * (kBB - kAA);  // Lagrange's denominators.

  static constexpr Coefficients<6, 6> kX{{{(kAA * kBB), 0, -kAA - kBB, 0, 1, 0},
                                          {0, -(kA * kBB), -kBB, kA, 1, 0},
                                          {0, (kA * kBB), -kBB, -kA, 1, 0},
                                          {0, -(kB * kAA), -kAA, kB, 1, 0},
                                          {0, (kB * kAA), -kAA, -kB, 1, 0},
                                          {0, (kAA * kBB), 0, -kAA - kBB, 0, 1}}};
  static constexpr Coefficients<6, 3> kWeight{{{1 / (kAA * kBB), 0, 0},
                                               {1 / kAtA, kA / kAtA, kAA / kAtA},
                                               {1 / kAtA, -kA / kAtA, kAA / kAtA},
                                               {1 / kAtB, kB / kAtB, kBB / kAtB},
                                               {1 / kAtB, -kB / kAtB, kBB / kAtB},
                                               {0, 0, 1}}};
  static constexpr Coefficients<6, 4> kY{{{1, 0, 0, 0},
                                          {1, kA, kAA, (kA * kAA)},
                                          {1, -kA, kAA, -(kA * kAA)},
                                          {1, kB, kBB, (kB * kBB)},
                                          {1, -kB, kBB, -(kB * kBB)},
                                          {0, 0, 0, 1}}};
};

// Two outputs: F(2, 2) for the outer taps, and the middle one as it is.
struct DoubleStride {
  static constexpr Coefficients<5, 5> kX{
      {{1, 0, -1, 0, 0}, {0, 0, 1, 0, 0}, {0, 0, -1, 0, 1}, {0, 1, 0, 0, 0}, {0, 0, 0, 1, 0}}};
  static constexpr Coefficients<5, 3> kWeight{{{1, 0, 0}, {1, 0, 1}, {0, 0, 1}, {0, 1, 0}, {0, 1, 0}}};
  static constexpr Coefficients<5, 2> kY{{{1, 0}, {1, 1}, {0, 1}, {1, 0}, {0, 1}}};
};

}  // namespace diptych::kernels
