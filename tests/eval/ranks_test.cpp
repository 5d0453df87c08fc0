#include "eval/ranks.h"

#include <ATen/ops/tensor.h>

#include "support/files.h"

namespace diptych::testing {
namespace {

using Ids = std::vector<int64_t>;

at::Tensor column(const std::vector<float>& values) { return at::tensor(at::ArrayRef(values)).unsqueeze(1); }

}  // namespace

TEST(Ranks, TheBestOfSeveralRightAnswersCounts) {
  for (const int64_t scores_per_band : {1, 10, 1000}) {
    EXPECT_EQ(ranks_of_matches(column({1, 1, -1}), Ids{7, 8, 8}, column({5, 1, 4, 2, 3}), Ids{9, 7, 7, 8, 8},
                               scores_per_band),
              (Ids{1, 2, 1}));
  }
}

TEST(Ranks, AModelThatScoresEverythingAlikeGetsChance) {
  const Ids ids{0, 1, 2, 3};
  EXPECT_EQ(recall_at(ranks_of_matches(column({1, 1, 1, 1}), ids, column({1, 1, 1, 1}), ids), 1), 0.25);
  EXPECT_TRUE(
      fails_with([&] { ranks_of_matches(column({1, NAN, 1, 1}), ids, column({1, 1, 1, 1}), ids); }, "not finite"));
}

}  // namespace diptych::testing
