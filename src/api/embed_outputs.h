#pragma once

#include "api/embed.h"
#include "data/source.h"
#include "data/texts.h"

namespace diptych {

// How X.txt spells an input, without the line's end.
std::string as_name_line(std::string_view name);

// Fails unless the X.npy and the X.txt that `embed` would replace are earlier outputs of it. `texts` is null for
// images.
void check_outputs_replaceable(const EmbedOptions& options, const std::vector<std::unique_ptr<Source>>& images,
                               const Texts* texts);

}  // namespace diptych
