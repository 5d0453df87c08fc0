#include "text/prefix_tree.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace diptych::testing {

using Ids = std::vector<int32_t>;

TEST(PrefixTree, StoresEachPrefixOnceAndSpellsEveryCaption) {
  PackedTokens captions;
  for (const Ids& caption : {Ids{1, 5, 6, 9}, {1, 2, 9}, {1, 5, 7, 9}, {1, 2, 9}, {3}, {1, 5}})
    captions.push_back(caption);
  const PrefixTree tree = share_prefixes(captions);
  EXPECT_EQ(tree.order, (std::vector<int64_t>{1, 3, 5, 0, 2, 4}));
  EXPECT_EQ(tree.own.ids, (Ids{1, 2, 9, 9, 5, 6, 9, 7, 9, 3}));
  for (int64_t i = 0; i < captions.size(); ++i) {
    Ids spelled;
    for (const int32_t node : tree.paths[i]) {
      EXPECT_EQ(tree.positions[node], std::ssize(spelled));
      spelled.push_back(tree.own.ids[node]);
    }
    EXPECT_TRUE(std::ranges::equal(spelled, captions[tree.order[i]]));
    EXPECT_EQ(tree.paths[i].back(), tree.own.offsets[i + 1] - 1);
  }
}

}  // namespace diptych::testing
