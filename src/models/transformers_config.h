#pragma once

#include "base/json.h"

// The settings of a Hugging Face CLIPModel or SiglipModel in open_clip's terms, and those of its ViT in timm's.
namespace diptych {

Json model_cfg_from_transformers(const Json& config);
Json model_cfg_from_siglip(const Json& config);
Json siglip_processor_defaults();
Json timm_config_from_transformers(const Json& config, const Json& preprocessor_config);
Json preprocess_cfg_from_transformers(const Json& preprocessor_config);

}  // namespace diptych
