#pragma once

#include "api/inference.h"
#include "models/clip/beam_search.h"

namespace diptych {

// Gives `take` each image's name and its caption, in the order of the input.
[[nodiscard]] Faults caption_images(const InferenceOptions& options, const std::vector<std::string>& addresses,
                                    const TableOptions& table, const SearchOptions& search,
                                    const std::function<void(const std::string&, const std::string&)>& take);

}  // namespace diptych
