#pragma once

#include <optional>

#include "base/json.h"
#include "image/preprocess.h"

namespace diptych {

struct TransformerConfig {
  int64_t width = 0;
  int64_t heads = 0;
  int64_t layers = 0;
  int64_t mlp_width = 0;
  std::optional<double> layer_scale;  // The initial value of LayerScale, if there is any.
  double norm_eps = 1e-5;
  bool quick_gelu = false;
  bool operator==(const TransformerConfig&) const = default;
};

// open_clip and timm truncate width * ratio, so a ratio that rounds down would lose a unit.
constexpr double mlp_ratio(double width, double mlp_width) {
  return mlp_width / width * width >= mlp_width ? mlp_width / width : (mlp_width + 0.5) / width;
}

struct VisionConfig {
  TransformerConfig transformer;
  Size image_size;
  int64_t patch_size = 0;
  bool has_ln_pre = true;
  bool average_pool = false;  // Of the patches, in place of taking the class token.
  bool norm_after_pool = false;
  int64_t patches() const { return (image_size.height / patch_size) * (image_size.width / patch_size); }
  bool operator==(const VisionConfig&) const = default;
};

struct TextConfig {
  TransformerConfig transformer;
  int64_t context_length = 0;
  int64_t vocab_size = 0;
  bool operator==(const TextConfig&) const = default;
};

struct ClipConfig {
  int64_t embed_dim = 0;
  VisionConfig vision;
  TextConfig text;
  double init_logit_scale = 0;
};

constexpr const char* kIsClassifier =
    "this is a classifier and not a CLIP model. It goes with `classify`, `eval --val-data` and `train --task "
    "classify`.";

// Reads open_clip's `model_cfg`. A key that is unknown, or that asks for something not built, fails by name.
ClipConfig parse_clip_config(const Json& model_cfg);

// Reads open_clip's `preprocess_cfg` over the defaults. The size always comes from the model.
PreprocessConfig parse_preprocess_config(const Json& preprocess_cfg, Size size);
Json preprocess_json(const PreprocessConfig& config);

}  // namespace diptych
