#pragma once

#include "data/collection.h"
#include "data/pack/filters.h"

namespace diptych {

struct PackOptions {
  CollectionOptions input;
  FilterOptions filters;
  std::optional<int64_t> shorter_side;  // Larger images are shrunk to it.
  std::string output;
  double val_fraction = 0;  // Of the distinct images.
  int64_t samples_per_shard = 1000;
  int64_t seed = 0;
};

// Writes shuffled WebDataset shards, laid out as docs/formats.md says. What cannot be used is named, and left out. It
// takes up what a killed job has done. All `ranks` call it; `spread` gives the first piece of work to rank 0.
void pack_data(const PackOptions& options, int64_t ranks, const Spread& spread);

}  // namespace diptych
