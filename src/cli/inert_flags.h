#pragma once

#include "cli/flags.h"

namespace diptych::cli {

// The rest of open_clip's training flags. Each is either accepted with a line that says how it differs or why it is
// not needed, or refused by name unless it is given its default.
// `remarks` gets a line for each of the first kind that is given.
void add_inert_flags(Flags& flags, Words& remarks);

// Flags of Graphcore's ViT example that are accepted in the same way.
void add_ipu_flags(Flags& flags, Words& remarks);

}  // namespace diptych::cli
