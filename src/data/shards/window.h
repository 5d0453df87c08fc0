#pragma once

#include <cstddef>
#include <vector>

#include "base/random.h"
#include "data/shards/index.h"
#include "data/shards/reader.h"

namespace diptych {

// The number of samples in a shard, if that is known without reading it.
using ShardCount = std::function<std::optional<int64_t>(const std::string& address)>;

// The samples of a few shards, mixed. The shards are read in turn into a pool, from which samples are drawn at random.
// The samples of plain local files stay on disk, and only their indexes are read, so the pool takes the whole window
// and the shuffle is complete; images from streams fill it, and it then works as a bounded shuffle buffer.
//
// A shard that breaks off keeps its turns, and fills them with samples that have a read error: up to its count, or
// without one until another shard of the window ends. A window with nothing else is an error.
class ShardWindow {
 public:
  // `key` is (seed, epoch, window).
  ShardWindow(std::vector<std::string> shards, const ReadOptions& options, ShardCount count,
              std::initializer_list<int64_t> key, std::stop_token stop);

  // Draws the next sample, if there is one. With indexes this allocates nothing, so many ranks can follow one order.
  bool advance();

  // The sample that was drawn last, once. It may be `deferred`.
  Sample take() { return sample_in(std::move(drawn_)); }
  Spares spares() const;

  // The samples that it has left, once it has read them all.
  std::optional<int64_t> left() const { return shards_.empty() ? std::optional(std::ssize(pool_)) : std::nullopt; }

 private:
  struct Shard {
    const std::string* address;
    std::optional<ShardIndex> index;
    std::unique_ptr<ShardReader> reader;  // Null if there is an index, and once it has broken off.
    std::string fault;
    std::optional<int64_t> errors_to_come;
  };

  // A sample, or else where one lies.
  struct Pooled {
    std::unique_ptr<Sample> sample;
    const std::string* address = nullptr;
    ShardIndex::Entry entry;
  };

  static Pooled pooled(Sample sample);
  Sample sample_in(Pooled pooled) const;
  bool read_one();
  std::optional<Pooled> take_turn(Shard& shard);
  std::optional<Pooled> look_up(Shard& shard, ShardIndex& index);
  void renew_spares();

  const std::vector<std::string> addresses_;
  std::shared_ptr<const ReadOptions> options_;  // Deferred samples share it.
  ShardCount count_;
  Random random_;
  Random ahead_;  // The same numbers, a few draws early.
  Random spare_random_;
  std::stop_token stop_;
  std::vector<Shard> shards_;
  size_t turn_ = 0;
  bool one_has_ended_ = false;
  std::vector<Pooled> pool_;
  size_t pool_bytes_ = 0;
  int64_t given_ = 0;
  Pooled drawn_;
  std::shared_ptr<const std::vector<Sample>> spares_;
};

}  // namespace diptych
