#include "data/shards/order.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/multiples.h"

namespace diptych {
namespace {

int64_t windows_for(int64_t shards, int64_t lanes) {
  const int64_t shards_per_round = ShardOrder::kShardsPerWindow * lanes;
  return ceil_div(shards, shards_per_round) * lanes;
}

}  // namespace

ShardOrder::ShardOrder(int64_t shards, const std::vector<double>& weights) : shards_(shards) {
  std::partial_sum(weights.begin(), weights.end(), std::back_inserter(cumulative_weights_));
}

int64_t ShardOrder::most_lanes(int64_t ranks) const {
  int64_t lanes = std::clamp<int64_t>(shards_ / kShardsPerWindow, 1, ranks);
  while (ranks % lanes != 0) --lanes;
  return lanes;
}

DataPosition ShardOrder::start(Deal deal, int64_t first_window) {
  std::vector<Position> lanes(deal.lanes);
  for (Position& lane : lanes) lane.window = first_window++;
  return {std::move(deal), std::move(lanes)};
}

std::vector<int64_t> ShardOrder::window(int64_t seed, int64_t epoch, const Deal& deal, int64_t index) const {
  std::vector<int64_t> chosen;
  if (!cumulative_weights_.empty()) {
    Random random(Draw::kShardChoice, {seed, epoch, index});
    while (std::ssize(chosen) < std::min(kShardsPerWindow, shards_)) {
      const auto found = std::ranges::upper_bound(cumulative_weights_, random.uniform(0, cumulative_weights_.back()));
      chosen.push_back(found - cumulative_weights_.begin());
    }
    return chosen;
  }
  const Pass pass = pass_of(seed, epoch, deal, index);
  for (int64_t i = index - pass.first_window; i < std::ssize(pass.shards); i += pass.windows) {
    chosen.push_back(pass.shards[i]);
  }
  return chosen;
}

DataPosition ShardOrder::deal_anew(int64_t seed, int64_t epoch, const DataPosition& position, int64_t lanes) const {
  const auto [slowest, fastest] = std::ranges::minmax(position.lanes, {}, &Position::window);
  if (!cumulative_weights_.empty()) return start({.lanes = lanes}, fastest.window + 1);

  const Pass pass = pass_of(seed, epoch, position.deal, slowest.window);
  Deal deal{.lanes = lanes, .pass = pass.number};
  if (pass.number == position.deal.pass) deal.read = position.deal.read;
  for (int64_t i = 0; i < std::ssize(pass.shards); ++i) {
    const int64_t window = pass.first_window + i % pass.windows;
    const Position& lane = position.lanes[window % position.deal.lanes];
    if (window < lane.window || (window == lane.window && lane.offset > 0)) deal.read.push_back(pass.shards[i]);
  }
  std::ranges::sort(deal.read);
  return start(std::move(deal));
}

ShardOrder::Pass ShardOrder::pass_of(int64_t seed, int64_t epoch, const Deal& deal, int64_t window) const {
  if (!deal.read.empty() && deal.read.back() >= shards_) fail("there are fewer shards than when the epoch began");
  Pass pass{
      .first_window = 0, .windows = windows_for(shards_ - std::ssize(deal.read), deal.lanes), .number = deal.pass};
  if (window >= pass.windows) {
    const int64_t windows = windows_for(shards_, deal.lanes);
    const int64_t later = (window - pass.windows) / windows;
    pass = {.first_window = pass.windows + later * windows, .windows = windows, .number = deal.pass + 1 + later};
  }
  for (const size_t drawn : Random(Draw::kShardOrder, {seed, epoch, pass.number}).permutation(shards_)) {
    const auto shard = static_cast<int64_t>(drawn);
    if (pass.number != deal.pass || !std::ranges::binary_search(deal.read, shard)) pass.shards.push_back(shard);
  }
  return pass;
}

}  // namespace diptych
