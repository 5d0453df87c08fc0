#pragma once

#include "cli/flags.h"
#include "train/options.h"

// What `train --task classify` has beyond CLIP's flags.
namespace diptych::cli {

// To be called before any flag is added, and the other after those that both tasks have.
void set_classify_defaults(TrainOptions& options);
void add_classify_flags(Flags& flags, TrainOptions& options);

}  // namespace diptych::cli
