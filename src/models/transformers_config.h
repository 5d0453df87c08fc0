#pragma once

#include "base/json.h"

// The settings of a Hugging Face CLIPModel, in open_clip's terms.
namespace diptych {

Json model_cfg_from_transformers(const Json& config);
Json preprocess_cfg_from_transformers(const Json& preprocessor_config);

}  // namespace diptych
