#pragma once

#include "base/json.h"

namespace diptych {

// One YAML document, with its aliases and merge keys (`<<`) resolved. Every scalar but null is left as text, since only
// its reader knows what it means. Fails on a repeated key, on nesting deeper than 64 levels, and on aliases that unfold
// into more than a million values or 64 MB.
Json parse_yaml(const std::string& text);

}  // namespace diptych
