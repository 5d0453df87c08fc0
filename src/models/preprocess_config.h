#pragma once

#include "base/json.h"
#include "image/preprocess.h"

namespace diptych {

// diptych's own key of `preprocess_cfg`, of timm's `pretrained_cfg` and of Transformers' image settings.
constexpr const char* kCropRoundsDown = "crop_rounds_down";

// Reads open_clip's `preprocess_cfg` over the defaults. The size always comes from the model.
PreprocessConfig parse_preprocess_config(const Json& preprocess_cfg, Size size);
Json preprocess_json(const PreprocessConfig& config);

}  // namespace diptych
