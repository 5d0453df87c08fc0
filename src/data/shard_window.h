#pragma once

#include <cstddef>
#include <vector>

#include "base/random.h"
#include "data/shard_reader.h"

namespace diptych {

// The samples of a few shards, mixed. The shards are read in turn into a pool, from which samples are drawn at random.
// Images in plain local files stay on disk, so the pool takes the whole window and the shuffle is complete; images
// from streams fill it, and it then works as a bounded shuffle buffer.
class ShardWindow {
 public:
  ShardWindow(const std::vector<std::string>& shards, Annotation annotation, Random random, std::stop_token stop);

  std::optional<Sample> next();

 private:
  bool read_one();

  Random random_;
  std::stop_token stop_;
  std::vector<std::unique_ptr<ShardReader>> readers_;
  size_t turn_ = 0;
  std::vector<Sample> pool_;
  size_t pool_bytes_ = 0;
};

}  // namespace diptych
