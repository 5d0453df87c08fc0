#pragma once

#include "models/config.h"

namespace diptych {

// The tower that timm builds under a name such as vit_base_patch16_siglip_224, if it has one.
std::optional<SiglipTowerConfig> named_siglip(const std::string& name);

}  // namespace diptych
