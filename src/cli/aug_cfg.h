#pragma once

#include "cli/flags.h"
#include "image/augment.h"

namespace diptych::cli {

// Reads the `key=value` words of `--aug-cfg`, whose values are Python literals.
AugmentConfig parse_aug_cfg(const Words& words);

}  // namespace diptych::cli
