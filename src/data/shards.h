#pragma once

#include <vector>

#include "data/shard_reader.h"

namespace diptych {

struct ShardOptions {
  Annotation annotation = Annotation::kCaption;
  bool resampled = false;                  // Draw shards with replacement instead of permuting them.
  std::vector<double> upsampling_factors;  // When resampled: the weight of each shard in each `::` part.
};

// WebDataset shards. `size()` is known if `sizes.json` or `__len__` lies beside them.
std::unique_ptr<Source> open_shards(const std::string& pattern, const ShardOptions& options);

// Whether every shard of `pattern` is a file, and so is cheap to read through in order to count its samples.
bool shards_are_local(const std::string& pattern);

}  // namespace diptych
