#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include "api/search.h"
#include "serve/index.h"

namespace diptych::serve {
namespace {

// As with CLIP, one channel is far the largest, so 8 bits are coarser than the gaps between the scores.
TEST(Index, FindsExactlyTheBest) {
  for (const int64_t width : {5, 72}) {
    at::Tensor rows = at::randn({5000, width}, at::kFloat).mul(0.01);
    rows.select(1, 0).fill_(1);
    rows[7].copy_(rows[4000]);
    rows = rows.div(rows.norm(2, 1, /*keepdim=*/true));
    Index index(width);
    for (int64_t i = 0; i < 2 * rows.size(0); ++i)
      index.add({.name = concat(i / 2), .digest = i / 2, .row = row_of(rows, i / 2), .is_new = i % 3 == 0});
    ASSERT_EQ(index.size(), rows.size(0));
    for (const auto [like, top] : {std::pair{7, 1}, {1, 10}, {2, 1000}, {3, 9000}}) {
      std::vector<std::pair<float, std::string>> expected, found;
      for (int64_t i = 0; i < rows.size(0); ++i)
        expected.emplace_back(-cosine(row_of(rows, like), row_of(rows, i)), concat(i));
      std::ranges::sort(expected);
      expected.resize(std::min<size_t>(top, expected.size()));
      for (const auto& [entry, score] : index.search(row_of(rows, like), top)) found.emplace_back(-score, entry->name);
      EXPECT_EQ(found, expected);
    }
  }
}

}  // namespace
}  // namespace diptych::serve
