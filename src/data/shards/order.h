#pragma once

#include <vector>

#include "data/source.h"

namespace diptych {

// Which shards make up each window of an epoch. Lane l of L takes the windows l, l + L, l + 2L and so on.
// Checkpoints store positions in this order, so changing it needs a new checkpoint format version.
class ShardOrder {
 public:
  static constexpr int64_t kShardsPerWindow = 8;

  // With `weights`, one for each shard, shards are drawn with replacement.
  explicit ShardOrder(int64_t shards, const std::vector<double>& weights = {});

  // The most lanes that share `ranks` out evenly and leave each a full window. With fewer shards than that, a short
  // one would be repeated while a long one is never finished.
  int64_t most_lanes(int64_t ranks) const;

  static DataPosition start(Deal deal, int64_t first_window = 0);

  // The shards' numbers. A window of a new deal may be empty.
  std::vector<int64_t> window(int64_t seed, int64_t epoch, const Deal& deal, int64_t index) const;

  // Deals the shards that `position` has not opened out to another number of lanes.
  DataPosition deal_anew(int64_t seed, int64_t epoch, const DataPosition& position, int64_t lanes) const;

 private:
  // A pass is a permutation of the shards, dealt out to windows of nearly equal size and as many for each lane.
  struct Pass {
    int64_t first_window;
    int64_t windows;
    int64_t number;
    std::vector<int64_t> shards;
  };
  Pass pass_of(int64_t seed, int64_t epoch, const Deal& deal, int64_t window) const;

  int64_t shards_;
  std::vector<double> cumulative_weights_;
};

}  // namespace diptych
