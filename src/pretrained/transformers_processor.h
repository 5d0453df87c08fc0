#pragma once

#include "base/json.h"

namespace diptych {

// The settings of one of Transformers' image processors as open_clip's `preprocess_cfg`, over the defaults of its
// class. `config` is the model's, and says which class that is if the settings do not. A setting that changes the
// pixels and cannot be followed fails by name. A ViT may be cropped from a larger size, and gets timm's `crop_pct`.
Json preprocess_cfg_from_transformers(const Json& processor, const Json& config);

}  // namespace diptych
