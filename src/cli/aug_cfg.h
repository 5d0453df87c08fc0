#pragma once

#include "cli/flags.h"
#include "image/augment.h"

namespace diptych::cli {

// Reads the `key=value` words of `--aug-cfg`, whose values are Python literals. The keys are those of open_clip, or
// for a classifier those of timm's `create_transform`.
AugmentConfig parse_aug_cfg(const Words& words, bool for_classifier = false);

}  // namespace diptych::cli
