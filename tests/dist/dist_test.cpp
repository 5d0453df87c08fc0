#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "dist/agreement.h"
#include "dist/mesh.h"
#include "models/clip/clip.h"
#include "ops/autograd.h"
#include "parallel/gradient_reducer.h"
#include "pretrained/load.h"
#include "support/files.h"
#include "support/ranks.h"

namespace diptych::testing {

TEST(Placement, TheFirstHostOfASlurmList) {
  EXPECT_EQ(first_host("gnodee[2-5],gnoded1"), "gnodee2");
  EXPECT_EQ(first_host("r[07,09]n[001-032]-ib"), "r07n001-ib");
  EXPECT_EQ(first_host("login-1,gpu[1-2]"), "login-1");
}

// The larger slices are more than a reduce-scatter receives before it is waited for.
TEST(Group, GathersAndScattersSlices) {
  on_ranks(3, [](const Group& group) {
    for (const int64_t size : {5, 6'000'000}) {
      const at::Tensor expected = at::arange(3 * size, at::kInt).remainder(1001).to(at::kFloat);
      const at::Tensor rows = expected.new_zeros(expected.sizes());
      group.own_slice(rows).copy_(group.own_slice(expected));
      group.take_traffic();
      const Group::Wait gathered = group.start_all_gather_in_place(rows);
      const auto first = group.start_reduce_scatter(expected.mul(1 + group.rank()));
      const auto second = group.start_reduce_scatter(expected.clone());
      EXPECT_TRUE(second().equal(group.own_slice(expected).mul(3)));
      EXPECT_TRUE(first().equal(group.own_slice(expected).mul(6)));
      gathered();
      EXPECT_TRUE(rows.equal(expected));
      const Sent sent = group.take_traffic().at("reduce-scatter");
      EXPECT_EQ(std::pair(sent.calls, sent.bytes), std::pair(2L, 2L * 2 * size * 4));
    }
  });
}

TEST(Mesh, StagesAreNeighboursAndReplicasAreNot) {
  on_ranks(6, [](const Group& group) {
    const Mesh mesh(group, 3);
    const std::string own = std::to_string(group.rank());
    EXPECT_EQ(all_gather_string(mesh.stages, own), group.rank() < 3 ? "012" : "345");
    EXPECT_EQ(all_gather_string(mesh.replicas, own), concat(group.rank() % 3, group.rank() % 3 + 3));
    EXPECT_EQ(mesh.rank_of(mesh.replicas.rank(), mesh.stages.rank()), group.rank());
  });
}

TEST(Agreement, EveryRankHearsOfOnesError) {
  on_ranks(3, [](const Group& group) {
    EXPECT_EQ(all_gather_string(group, std::string(group.rank() + 1, 'a' + group.rank())), "abbccc");
    for (const int64_t root : {0, 2})
      EXPECT_EQ(broadcast_string(group, std::string(group.rank(), '7'), root), std::string(root, '7'));
    EXPECT_TRUE(all_reduce_or(group, group.rank() == 1));
    EXPECT_FALSE(all_reduce_or(group, false));
    EXPECT_EQ(join(spread(group, 4, [&](int64_t i) { return 10 * i + group.rank(); })), "0, 11, 22, 30");
    const auto fail_on_two = [&] {
      if (group.rank() > 0) fail("no file ", group.rank());
    };
    EXPECT_TRUE(fails_with([&] { together(group, fail_on_two); }, "rank 1: no file 1"));
  });
}

TEST(GradientReducer, SendsEachTowerWhileItsBackwardPassRuns) {
  ModelDescription description{.model_cfg = Json::parse(R"({"embed_dim": 8,
      "vision_cfg": {"image_size": 8, "patch_size": 4, "width": 16, "head_width": 8, "layers": 3},
      "text_cfg": {"context_length": 8, "width": 16, "heads": 2, "layers": 2}})")};
  description.config = parse_clip_config(description.model_cfg);
  description.preprocess.size = description.config.image_size;
  on_ranks(2, [&](const Group& group) {
    const std::unique_ptr<Clip> model = load_clip({.description = description}, {}, /*seed=*/0);
    ParameterStore& store = model->store();
    store.make_trainable();
    GradientReducer sum(store, store.undivided(), group, at::kFloat, /*bucket_values=*/1);
    Batch batch{.image_size = {8, 8}, .pixels = PixelBuffer::allocate(size_t{8} * 8 * 3), .names = {"a"}};
    std::ranges::fill(batch.pixels.bytes, 90 * group.rank());
    batch.tokens.push_back(model->tokenizer().encode(concat("rank ", group.rank())));
    const auto back_through = [](const at::Tensor& output) {
      ops::backpropagate(output, output.new_ones(output.sizes()));
    };
    const auto both_towers = [&] {
      back_through(model->encode_texts(batch.tokens));
      const int64_t after_texts = sum.buckets_sent();
      back_through(model->encode_images(batch));
      return std::pair(after_texts, sum.buckets_sent());
    };

    store.clear_grads();
    EXPECT_EQ(both_towers(), std::pair(0L, 0L));
    const at::Tensor expected = store.flat_grads().mul(2);
    group.all_reduce(expected);
    sum.start();
    // The table of tokens and twelve tensors a block; in the end also the patches, the positions and the projections.
    // The seven vectors outside the blocks follow. Only the logit scale, which no tower reaches, is left.
    EXPECT_EQ(both_towers(), std::pair(25L, 25L + 3L * 12 + 5 + 7));
    EXPECT_THROW(store.flat_grads(), c10::Error);
    sum.finish();
    EXPECT_LT(store.flat_grads().sub(expected).norm().div(expected.norm()).item<double>(), 1e-6);
  });
}

}  // namespace diptych::testing
