#pragma once

#include "data/collection.h"

namespace diptych {

struct PackOptions {
  CollectionOptions input;
  std::string output;
  double val_fraction = 0;  // Of the distinct images.
  int64_t samples_per_shard = 1000;
  int64_t seed = 0;
};

// Writes shuffled WebDataset shards, laid out as docs/formats.md says. What cannot be used is named, and left out.
void pack_data(const PackOptions& options);

}  // namespace diptych
