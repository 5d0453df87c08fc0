#include <numeric>

#include "data/shards/order.h"
#include "support/files.h"

namespace diptych::testing {
namespace {

constexpr int64_t kSeed = 7;
constexpr int64_t kEpoch = 3;

// Has every lane open its next window, and adds those shards to `opened`.
void read_a_round(const ShardOrder& order, DataPosition& position, std::vector<int64_t>& opened) {
  for (Position& lane : position.lanes) {
    lane = {.window = lane.window + (lane.offset > 0 ? position.deal.lanes : 0), .offset = 1};
    std::ranges::copy(order.window(kSeed, kEpoch, position.deal, lane.window), std::back_inserter(opened));
  }
}

bool is_each_once(const std::vector<int64_t>& opened, int64_t shards) {
  std::vector<int64_t> all(shards);
  std::iota(all.begin(), all.end(), 0);
  return std::ranges::is_permutation(opened, all);
}

}  // namespace

TEST(ShardOrder, LanesShareRanksEvenlyAndHaveAWindowEach) {
  EXPECT_EQ(ShardOrder(15).most_lanes(4), 1);
  EXPECT_EQ(ShardOrder(24).most_lanes(4), 2);
  EXPECT_EQ(ShardOrder(332).most_lanes(64), 32);
  EXPECT_EQ(ShardOrder(231350).most_lanes(1024), 1024);
}

TEST(ShardOrder, EachPassGivesEveryLaneAsManyShards) {
  const ShardOrder order(332);
  for (const int64_t first : {0, 64}) {
    std::vector<int64_t> opened;
    for (int64_t lane = 0; lane < 32; ++lane) {
      const size_t before = opened.size();
      for (const int64_t window : {lane, lane + 32}) {
        std::ranges::copy(order.window(kSeed, kEpoch, {.lanes = 32}, first + window), std::back_inserter(opened));
      }
      EXPECT_EQ(opened.size() - before, lane < 12 ? 11 : 10);
    }
    EXPECT_TRUE(is_each_once(opened, 332));
  }
}

TEST(ShardOrder, NewDealsOpenEveryShardOnceInEachPass) {
  constexpr int64_t kShards = 203;
  const ShardOrder order(kShards);
  DataPosition position = ShardOrder::start({.lanes = 4});
  size_t round = 0;
  for (int pass = 0; pass < 3; ++pass) {
    std::vector<int64_t> opened;
    while (std::ssize(opened) < kShards) {
      read_a_round(order, position, opened);
      const int64_t lanes = std::array{4, 3, 3, 1, 6, 2, 2}[++round % 7];
      if (lanes != position.deal.lanes) position = order.deal_anew(kSeed, kEpoch, position, lanes);
    }
    EXPECT_TRUE(is_each_once(opened, kShards)) << pass;
  }
}

TEST(ShardOrder, ANewDealOfResampledShardsDrawsOthers) {
  const DataPosition dealt = ShardOrder(2, {1, 1}).deal_anew(kSeed, kEpoch, {{.lanes = 2}, {{4, 9}, {7, 1}}}, 3);
  EXPECT_EQ(dealt.lanes, (std::vector<Position>{{8, 0}, {9, 0}, {10, 0}}));
}

// Checkpoints of format version 2 store positions in this order.
TEST(ShardOrder, IsPartOfTheCheckpointFormat) {
  EXPECT_EQ(join(ShardOrder(40).window(kSeed, kEpoch, {.lanes = 2, .pass = 1, .read = {0, 5, 39}}, 3)),
            "20, 16, 19, 25, 2, 9");
}

}  // namespace diptych::testing
