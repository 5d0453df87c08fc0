#pragma once

#include "cli/flags.h"
#include "train/options.h"

namespace diptych::cli {

// The flags of `train` that only a CLIP model has.
void add_contrastive_flags(Flags& flags, ContrastiveOptions& own, ModelRequest& model, Words& remarks);

}  // namespace diptych::cli
