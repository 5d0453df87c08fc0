#pragma once

#include <cstdint>
#include <optional>

#include "base/names.h"
#include "kernels/gelu_form.h"

namespace diptych {

// As timm spells them.
inline constexpr Names<Gelu, 3> kGeluNames{
    {{"gelu", Gelu::kExact}, {"quick_gelu", Gelu::kQuick}, {"gelu_tanh", Gelu::kTanh}}};

// open_clip and timm truncate width * ratio, so a ratio that rounds down would lose a unit.
constexpr double mlp_ratio(double width, double mlp_width) {
  return mlp_width / width * width >= mlp_width ? mlp_width / width : (mlp_width + 0.5) / width;
}

struct TransformerConfig {
  int64_t width = 0;
  int64_t heads = 0;
  int64_t layers = 0;
  int64_t mlp_width = 0;
  std::optional<double> layer_scale;  // The initial value of LayerScale, if there is any.
  double norm_eps = 1e-5;
  Gelu gelu = Gelu::kExact;

  double ratio() const { return mlp_ratio(static_cast<double>(width), static_cast<double>(mlp_width)); }
  int64_t multiply_adds(int64_t tokens) const {
    return layers * tokens * width * (4 * width + 2 * mlp_width + 2 * tokens);
  }
  bool operator==(const TransformerConfig&) const = default;
};

// Of attention with all four of its projections.
constexpr int64_t attention_multiply_adds(int64_t queries, int64_t keys, int64_t width, int64_t key_width) {
  return 2 * width * (queries * width + keys * key_width + queries * keys);
}

}  // namespace diptych
