#include "optim/moments.h"

#include "ops/adamw.h"
#include "support/tensors.h"

namespace diptych::testing {

TEST(Moments, PassingThroughInPiecesChangesNoBit) {
  const at::Tensor start = random_floats(1024), grads = random_floats({3, 1024});
  std::vector<int64_t> sizes;
  const auto train = [&](std::optional<int64_t> piece) {
    Moments moments(2, 1024, c10::kCPU, piece);
    const at::Tensor weight = start.clone();
    for (int64_t step = 1; step <= 3; ++step) {
      sizes.clear();
      moments.update(64, 960, {weight, grads[step - 1], {}}, [&](const auto& parts, const auto& visiting) {
        sizes.push_back(visiting[0].numel());
        EXPECT_EQ(visiting[1].is_alias_of(moments.settled()[1]), !piece);
        ops::adamw({parts[0], parts[1], visiting[0], visiting[1], parts[2]},
                   {0.1, 0.9, 0.99, 1e-3, 0.2, weight.new_full({}, step, at::kLong), weight.new_ones({})});
      });
    }
    return std::array{weight, moments.settled()[0], moments.settled()[1]};
  };
  const auto whole = train({}), in_pieces = train(384);
  EXPECT_EQ(sizes, (std::vector<int64_t>{384, 384, 128}));
  EXPECT_EQ(whole[0].ne(start).sum().item<int64_t>(), 960 - 64);
  for (size_t i = 0; i < whole.size(); ++i) EXPECT_TRUE(in_pieces[i].equal(whole[i])) << i;
}

}  // namespace diptych::testing
