#include "data/shards/window.h"

#include <algorithm>

#include "base/error.h"
#include "data/shards/index_cache.h"

namespace diptych {
namespace {

// These numbers decide the order that checkpoints resume; changing one needs a new checkpoint format version.
constexpr size_t kPoolBytesAtStart = size_t{64} << 20;  // Read before the first sample is given.
constexpr size_t kPoolBytesAtMost = size_t{512} << 20;
constexpr size_t kBytesPerEntry = 256;
// Enough that a spare is seldom used twice while under a twentieth of the samples are bad.
constexpr size_t kSpares = 16;
constexpr int64_t kSamplesPerSpares = 256;

// Passing over other ranks' samples would otherwise be one cache miss each. Once a pool only shrinks, later draws are
// known.
constexpr size_t kDrawsAhead = 16;

// Leaves the names out, so that moving a data set does not change its order.
size_t pool_cost(const ShardIndex::Entry& entry) { return kBytesPerEntry + entry.held_bytes; }

}  // namespace

ShardWindow::ShardWindow(std::vector<std::string> shards, const ReadOptions& options, ShardCount count,
                         std::initializer_list<int64_t> key, std::stop_token stop)
    : addresses_(std::move(shards)),
      options_(std::make_shared<ReadOptions>(options)),
      count_(std::move(count)),
      random_(Draw::kWindowOrder, key),
      ahead_(random_),
      spare_random_(Draw::kSpares, key),
      stop_(std::move(stop)) {
  for (size_t i = 0; i < kDrawsAhead; ++i) ahead_.bits();
  Random group_orders(Draw::kRowGroupOrder, key);
  std::vector<std::optional<ShardIndex>> indexes = indexes_of(addresses_, options, stop_);
  for (size_t i = 0; i < addresses_.size(); ++i) {
    Shard& shard = shards_.emplace_back(Shard{.address = &addresses_[i], .index = std::move(indexes[i])});
    if (shard.index) continue;
    ReadOptions own = options;
    own.group_order = static_cast<int64_t>(group_orders.bits());
    shard.reader = std::make_unique<ShardReader>(addresses_[i], own, stop_);
  }
}

bool ShardWindow::advance() {
  // Two in for one out grows the pool to its limit without holding the model up.
  for (int read = 0; pool_bytes_ < (read < 2 ? kPoolBytesAtMost : kPoolBytesAtStart) && read_one();) ++read;
  if (pool_.empty()) return false;
  if (given_++ % kSamplesPerSpares == 0) renew_spares();
  const uint64_t later = ahead_.bits();
  if (pool_.size() > kDrawsAhead) __builtin_prefetch(&pool_[later % (pool_.size() - kDrawsAhead)]);
  std::swap(pool_[random_.below(pool_.size())], pool_.back());
  drawn_ = std::move(pool_.back());
  pool_.pop_back();
  pool_bytes_ -= pool_cost(drawn_.entry);
  return true;
}

ShardWindow::Pooled ShardWindow::pooled(Sample sample) {
  const ShardIndex::Entry entry{.held_bytes = held_bytes(sample)};
  return {.sample = std::make_unique<Sample>(std::move(sample)), .entry = entry};
}

Sample ShardWindow::sample_in(Pooled pooled) const {
  if (pooled.sample) return std::move(*pooled.sample);
  return {.name = *pooled.address,
          .deferred = [address = *pooled.address, extent = pooled.entry.extent, options = options_] {
            return read_sample_at(address, extent, *options);
          }};
}

Spares ShardWindow::spares() const {
  return [spares = spares_](Random& random) { return (*spares)[random.below(spares->size())]; };
}

bool ShardWindow::read_one() {
  while (!shards_.empty()) {
    turn_ %= shards_.size();
    if (std::optional<Pooled> next = take_turn(shards_[turn_])) {
      pool_bytes_ += pool_cost(next->entry);
      pool_.push_back(std::move(*next));
      ++turn_;
      return true;
    }
    shards_.erase(shards_.begin() + static_cast<ptrdiff_t>(turn_));
  }
  return false;
}

std::optional<ShardWindow::Pooled> ShardWindow::take_turn(Shard& shard) {
  if (shard.index) return look_up(shard, *shard.index);
  if (shard.reader) {
    try {
      std::optional<Sample> sample = shard.reader->next();
      one_has_ended_ |= !sample;
      return sample ? std::optional(pooled(std::move(*sample))) : std::nullopt;
    } catch (const Error& error) {
      if (is_ending(stop_)) throw;
      shard.fault = error.what();
    }
    if (const auto count = count_(shard.reader->address())) shard.errors_to_come = *count - shard.reader->given() - 1;
    shard.reader.reset();
    return pooled({.read_error = shard.fault});
  }
  const bool others_go_on =
      !one_has_ended_ && std::ranges::any_of(shards_, [](const Shard& other) { return other.index || other.reader; });
  if (shard.errors_to_come ? (*shard.errors_to_come)-- <= 0 : !others_go_on) return std::nullopt;
  return pooled({.read_error = shard.fault});
}

std::optional<ShardWindow::Pooled> ShardWindow::look_up(Shard& shard, ShardIndex& index) {
  if (const std::optional<ShardIndex::Entry> entry = index.next())
    return Pooled{.address = shard.address, .entry = *entry};
  one_has_ended_ = true;
  warn_of_left_out(*shard.address, index.left_out(), *options_);
  return std::nullopt;
}

// The last of a pool are too few to choose from, so the earlier spares then stay.
void ShardWindow::renew_spares() {
  std::vector<Sample> spares;
  const size_t first = spare_random_.below(pool_.size());
  for (size_t i = 0; i < pool_.size() && spares.size() < kSpares; ++i) {
    const auto& [sample, address, entry] = pool_[(first + i) % pool_.size()];
    if (!sample) spares.push_back(sample_in({.address = address, .entry = entry}));
    if (sample && sample->read_error.empty()) spares.push_back(*sample);
  }
  if (spares_ && spares.size() < kSpares) return;
  if (spares.empty()) fail("none of the shards that are open can be read: ", pool_[0].sample->read_error);
  spares_ = std::make_shared<const std::vector<Sample>>(std::move(spares));
}

}  // namespace diptych
