#include "data/shards/window.h"

#include <algorithm>

#include "base/error.h"

namespace diptych {
namespace {

// These numbers decide the order that checkpoints resume; changing one needs a new checkpoint format version.
constexpr size_t kPoolBytesAtStart = size_t{64} << 20;  // Read before the first sample is given.
constexpr size_t kPoolBytesAtMost = size_t{512} << 20;
constexpr size_t kBytesPerEntry = 256;
// Enough that a spare is seldom used twice while under a twentieth of the samples are bad.
constexpr size_t kSpares = 16;
constexpr int64_t kSamplesPerSpares = 256;

// Leaves the names out, so that moving a data set does not change its order.
size_t pool_cost(const Sample& sample) {
  const auto* bytes = std::get_if<std::string>(&sample.image);
  return kBytesPerEntry + sample.caption.size() + (bytes != nullptr ? bytes->size() : 0);
}

}  // namespace

ShardWindow::ShardWindow(const std::vector<std::string>& shards, const ReadOptions& options, ShardCount count,
                         std::initializer_list<int64_t> key, std::stop_token stop)
    : count_(std::move(count)),
      random_(Draw::kWindowOrder, key),
      spare_random_(Draw::kSpares, key),
      stop_(std::move(stop)) {
  for (const std::string& shard : shards) shards_.push_back({std::make_unique<ShardReader>(shard, options, stop_)});
}

std::optional<Sample> ShardWindow::next() {
  // Two in for one out grows the pool to its limit without holding the model up.
  for (int read = 0; pool_bytes_ < (read < 2 ? kPoolBytesAtMost : kPoolBytesAtStart) && read_one();) ++read;
  if (pool_.empty()) return std::nullopt;
  if (given_++ % kSamplesPerSpares == 0) renew_spares();
  std::swap(pool_[random_.below(pool_.size())], pool_.back());
  Sample sample = std::move(pool_.back());
  pool_.pop_back();
  pool_bytes_ -= pool_cost(sample);
  return sample;
}

Spares ShardWindow::spares() const {
  return [spares = spares_](Random& random) { return (*spares)[random.below(spares->size())]; };
}

bool ShardWindow::read_one() {
  while (!shards_.empty()) {
    turn_ %= shards_.size();
    if (std::optional<Sample> sample = take_turn(shards_[turn_])) {
      pool_bytes_ += pool_cost(*sample);
      pool_.push_back(std::move(*sample));
      ++turn_;
      return true;
    }
    shards_.erase(shards_.begin() + static_cast<ptrdiff_t>(turn_));
  }
  return false;
}

std::optional<Sample> ShardWindow::take_turn(Shard& shard) {
  if (shard.reader) {
    try {
      std::optional<Sample> sample = shard.reader->next();
      one_has_ended_ |= !sample;
      return sample;
    } catch (const Error& error) {
      if (is_ending(stop_)) throw;
      shard.fault = error.what();
    }
    if (const auto count = count_(shard.reader->address())) shard.errors_to_come = *count - shard.reader->given() - 1;
    shard.reader.reset();
    return Sample{.read_error = shard.fault};
  }
  const bool others_go_on =
      !one_has_ended_ && std::ranges::any_of(shards_, [](const Shard& other) { return other.reader != nullptr; });
  if (shard.errors_to_come ? (*shard.errors_to_come)-- <= 0 : !others_go_on) return std::nullopt;
  return Sample{.read_error = shard.fault};
}

// The last of a pool are too few to choose from, so the earlier spares then stay.
void ShardWindow::renew_spares() {
  std::vector<Sample> spares;
  const size_t first = spare_random_.below(pool_.size());
  for (size_t i = 0; i < pool_.size() && spares.size() < kSpares; ++i) {
    const Sample& sample = pool_[(first + i) % pool_.size()];
    if (sample.read_error.empty()) spares.push_back(sample);
  }
  if (spares_ && spares.size() < kSpares) return;
  if (spares.empty()) fail("none of the shards that are open can be read: ", pool_[0].read_error);
  spares_ = std::make_shared<const std::vector<Sample>>(std::move(spares));
}

}  // namespace diptych
