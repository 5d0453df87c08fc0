#pragma once

#include "image/preprocess.h"
#include "models/fields.h"
#include "nn/transformer_config.h"

// The keys that open_clip's `vision_cfg`, `text_cfg` and `multimodal_cfg` share, and its `preprocess_cfg`.
namespace diptych {

// Everything but the heads, which the towers give in different ways.
TransformerConfig parse_transformer(Fields& fields, int64_t default_width, bool quick_gelu);

// The other way. QuickGELU is not among these keys.
Json transformer_keys(const TransformerConfig& config);

void check_heads(int64_t width, int64_t heads, const char* tower);

// diptych's own key of `preprocess_cfg`, of timm's `pretrained_cfg` and of Transformers' image settings.
constexpr const char* kCropRoundsDown = "crop_rounds_down";

// Reads open_clip's `preprocess_cfg` over the defaults. The size always comes from the model.
PreprocessConfig parse_preprocess_config(const Json& preprocess_cfg, Size size);
Json preprocess_json(const PreprocessConfig& config);

}  // namespace diptych
