#pragma once

#include "base/json.h"

// The settings of a Hugging Face CLIPModel in open_clip's terms, and those of its ViT in timm's.
namespace diptych {

Json model_cfg_from_transformers(const Json& config);
Json timm_config_from_transformers(const Json& config, const Json& preprocessor_config);
Json preprocess_cfg_from_transformers(const Json& preprocessor_config);

}  // namespace diptych
