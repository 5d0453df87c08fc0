#pragma once

#include "models/eva/config.h"
#include "nn/transformer.h"

namespace diptych {

// The blocks of EVA01 and EVA02, for images with that grid of patches, as timm names and starts them.
MakeBlock eva_blocks(const EvaConfig& config, Size grid, c10::Device device);

}  // namespace diptych
