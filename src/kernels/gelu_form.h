#pragma once

#include <cstdint>

namespace diptych {

// Each is z * gate(z). The gate is the normal distribution; sigmoid(1.702 z); or sigmoid(1.596 (z + 0.044715 z^3)),
// which is the usual formula with tanh; or a step, which makes it ReLU. Cache keys hold the values.
enum class Gelu : uint8_t { kExact = 0, kQuick = 1, kTanh = 2, kRelu = 3 };

constexpr double kQuickSteepness = 1.702;
constexpr double kTanhSteepness = 1.5957691216057308;  // 2 sqrt(2 / pi)
constexpr double kTanhCubic = 0.044715;

}  // namespace diptych
