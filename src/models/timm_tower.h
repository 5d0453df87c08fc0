#pragma once

#include "models/architecture.h"
#include "models/fields.h"

namespace diptych {

// open_clip's TimmModel, which makes an image tower of any of timm's models: its head, if any, is the projection. Null
// unless `vision_cfg` has a `timm_model_name`.
Architecture::Pointer timm_tower(Fields& vision_cfg, int64_t embed_dim);

}  // namespace diptych
