#include "data/shard_window.h"

#include "base/error.h"

namespace diptych {
namespace {

// These numbers decide the order that checkpoints resume; changing one needs a new checkpoint format version.
constexpr size_t kPoolBytesAtStart = size_t{64} << 20;  // Read before the first sample is given.
constexpr size_t kPoolBytesAtMost = size_t{512} << 20;
constexpr size_t kBytesPerEntry = 256;

// Leaves the names out, so that moving a data set does not change its order.
size_t pool_cost(const Sample& sample) {
  const auto* bytes = std::get_if<std::string>(&sample.image);
  return kBytesPerEntry + sample.caption.size() + (bytes != nullptr ? bytes->size() : 0);
}

}  // namespace

ShardWindow::ShardWindow(const std::vector<std::string>& shards, Annotation annotation, Random random,
                         std::stop_token stop)
    : random_(random), stop_(std::move(stop)) {
  for (const std::string& shard : shards) readers_.push_back(std::make_unique<ShardReader>(shard, annotation, stop_));
}

std::optional<Sample> ShardWindow::next() {
  // Two in for one out grows the pool to its limit without holding the model up.
  for (int read = 0; pool_bytes_ < (read < 2 ? kPoolBytesAtMost : kPoolBytesAtStart) && read_one();) ++read;
  if (pool_.empty()) return std::nullopt;
  std::swap(pool_[random_.below(pool_.size())], pool_.back());
  Sample sample = std::move(pool_.back());
  pool_.pop_back();
  pool_bytes_ -= pool_cost(sample);
  return sample;
}

bool ShardWindow::read_one() {
  if (stop_.stop_requested()) fail("reading was cancelled");
  while (!readers_.empty()) {
    turn_ %= readers_.size();
    if (std::optional<Sample> sample = readers_[turn_]->next()) {
      pool_bytes_ += pool_cost(*sample);
      pool_.push_back(std::move(*sample));
      ++turn_;
      return true;
    }
    readers_.erase(readers_.begin() + static_cast<ptrdiff_t>(turn_));
  }
  return false;
}

}  // namespace diptych
