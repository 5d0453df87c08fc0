#pragma once

#include "base/json.h"
#include "data/collection.h"

namespace diptych {

// Reads and decodes everything, and returns the findings that docs/data.md lists. For local shards that are whole, it
// writes the counts that training reads.
Json check_data(const CollectionOptions& options);

}  // namespace diptych
