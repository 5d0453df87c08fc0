#pragma once

#include <array>
#include <cstdint>

namespace diptych {

struct ResNetConfig {
  std::array<int64_t, 4> layers{};  // The blocks of each stage.
  bool bottleneck = false;
  int64_t width = 64;     // The channels of the stem and inside the first stage. Each later stage doubles them.
  bool modified = false;  // CLIP's kind: a stem of three convolutions, and average pooling in the place of strides.

  bool operator==(const ResNetConfig&) const = default;
};

}  // namespace diptych
