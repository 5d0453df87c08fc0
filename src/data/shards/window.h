#pragma once

#include <cstddef>
#include <vector>

#include "base/random.h"
#include "data/shards/reader.h"

namespace diptych {

// The number of samples in a shard, if that is known without reading it.
using ShardCount = std::function<std::optional<int64_t>(const std::string& address)>;

// The samples of a few shards, mixed. The shards are read in turn into a pool, from which samples are drawn at random.
// Images in plain local files stay on disk, so the pool takes the whole window and the shuffle is complete; images
// from streams fill it, and it then works as a bounded shuffle buffer.
//
// A shard that breaks off keeps its turns, and fills them with samples that have a read error: up to its count, or
// without one until another shard of the window ends. A window with nothing else is an error.
class ShardWindow {
 public:
  // `key` is (seed, epoch, window).
  ShardWindow(const std::vector<std::string>& shards, const ReadOptions& options, ShardCount count,
              std::initializer_list<int64_t> key, std::stop_token stop);

  std::optional<Sample> next();
  Spares spares() const;

  // The samples that it has left, once it has read them all.
  std::optional<int64_t> left() const { return shards_.empty() ? std::optional(std::ssize(pool_)) : std::nullopt; }

 private:
  struct Shard {
    std::unique_ptr<ShardReader> reader;  // Null once it has broken off.
    std::string fault;
    std::optional<int64_t> errors_to_come;
  };

  bool read_one();
  std::optional<Sample> take_turn(Shard& shard);
  void renew_spares();

  ShardCount count_;
  Random random_;
  Random spare_random_;
  std::stop_token stop_;
  std::vector<Shard> shards_;
  size_t turn_ = 0;
  bool one_has_ended_ = false;
  std::vector<Sample> pool_;
  size_t pool_bytes_ = 0;
  int64_t given_ = 0;
  std::shared_ptr<const std::vector<Sample>> spares_;
};

}  // namespace diptych
