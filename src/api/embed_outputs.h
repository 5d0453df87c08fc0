#pragma once

#include "api/embed.h"
#include "data/texts.h"
#include "io/file.h"

namespace diptych {

// Fails unless what `embed` would replace is an earlier output of it: X.npy and X.txt. `texts` is null
// for images.
void check_outputs_replaceable(const EmbedOptions& options, const Texts* texts);

}  // namespace diptych
