#pragma once

#include <span>

#include "models/family.h"

namespace diptych {

std::span<const Family* const> families();

// See Family. These ask each in turn.
std::optional<TimmModel> timm_model(const std::string& name, Fields& arguments, const std::string& pool);
std::optional<TimmModel> timm_model(const std::string& name);

// The image tower of open_clip's `vision_cfg`, which may wrap one of timm's models. It leaves the image's size and
// `patch_dropout` to the caller.
Architecture::Pointer image_tower(Fields& vision_cfg, const TowerOptions& options);

// Fails unless the encoder can take images of that size.
void check_image_size(const Architecture& encoder, Size size);

}  // namespace diptych
