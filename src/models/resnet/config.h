#pragma once

#include "models/families.h"

namespace diptych {

struct ResNetConfig {
  std::array<int64_t, 4> layers{};  // The blocks of each stage.
  bool bottleneck = false;
  int64_t width = 64;  // The channels of the stem and inside the first stage. Each later stage doubles them.

  // CLIP's kind has a stem of three convolutions, average pooling in the place of strides, and attention at its end.
  int64_t embed_dim = 0;
  int64_t heads = 0;

  bool is_modified() const { return embed_dim > 0; }
  int64_t expansion() const { return bottleneck ? 4 : 1; }
  int64_t channels() const { return 8 * width * expansion(); }  // Of the last feature map.
  Outline outline(Size image) const;
};

extern const Family kResNetFamily;

}  // namespace diptych
