#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "cuda/pretend_gpu.h"
#include "ops/checks/self_check.h"
#include "optim/updater.h"
#include "pretrained/load.h"
#include "train/contrastive_task.h"

// The source of the CUDA kernels, and the operators that launch them, on a CPU.
namespace diptych::testing {
namespace {

class Cuda : public ::testing::TestWithParam<Precision> {};

struct Steps {
  std::vector<double> losses;
  at::Tensor first_grads, update;
};

Steps train_three_steps(Precision precision) {
  ModelDescription description{.model_cfg = Json::parse(R"({"embed_dim": 8,
      "vision_cfg": {"image_size": 16, "patch_size": 8, "width": 48, "head_width": 16, "layers": 2, "ls_init_value": 0.5},
      "text_cfg": {"context_length": 8, "width": 32, "heads": 2, "layers": 2}})")};
  description.config = parse_clip_config(description.model_cfg);
  description.preprocess.size = description.config.image_size;
  const std::unique_ptr<Clip> model = load_clip({.description = description}, {.precision = precision}, /*seed=*/0);
  ParameterStore& store = model->store();
  Parallelism alone(store);
  Batch batch{.image_size = {16, 16}, .pixels = PixelBuffer::allocate(size_t{5} * 16 * 16 * 3), .names = {5, ""}};
  Random random(Draw::kAugmentation, {});
  for (uint8_t& value : batch.pixels.bytes) value = random.below(256);
  for (std::vector<int32_t> ids{Tokenizer::kEndOfText}; ids.size() <= 5; ids.insert(ids.begin(), std::ssize(ids))) {
    batch.tokens.push_back(ids);
  }

  const Evaluator no_evaluation({}, {});
  ContrastiveTask task(*model, alone, no_evaluation);
  Updater updater(store, {.eps = 1e-3});
  if (auto& scaler = updater.scaler()) scaler->restore(Value::Dict{{"scale", 64.0}, {"_growth_tracker", int64_t{0}}});
  Steps steps{.update = store.flat_values().neg()};
  while (steps.losses.size() < 3) {
    store.clear_grads();
    const at::Tensor loss = task.forward_backward({&batch, 1}, updater.loss_scale()).loss();
    if (steps.losses.empty()) steps.first_grads = store.flat_grads().div(updater.loss_scale());
    updater.update(loss, 1e-3);
    steps.losses.push_back(loss.item<double>());
  }
  steps.update.add_(store.flat_values());
  return steps;
}

double relative_error(const at::Tensor& got, const at::Tensor& expected) {
  return got.sub(expected).norm().div(expected.norm()).item<double>();
}

}  // namespace

TEST_P(Cuda, EachOperatorAgreesWithItsPlainForm) {
  const PretendGpu gpu;
  std::vector<std::string> with_kernels;
  for (const ops::Trial& trial : ops::trials()) {
    const int64_t before = kernels_played;
    EXPECT_EQ(ops::check(trial, {.precision = GetParam()}, ops::Depth::kThorough).fault, "") << trial.name;
    if (kernels_played > before) with_kernels.emplace_back(trial.name);
  }
  EXPECT_EQ(join(with_kernels),
            "add_layer_norm, bias_gelu, swiglu, rope, to_patches, matmul_gelu, packed_linear, dropout, adamw, "
            "lamb_direction, sgd");
  const bool is_half = GetParam() != Precision::kFloat32;
  for (const char* name : {"aten::_flash_attention_backward", "aten::mm", "aten::addmm"}) {
    EXPECT_EQ(PretendGpu::calls.contains(name), is_half) << name;
  }
  EXPECT_TRUE(PretendGpu::calls.contains("aten::_efficient_attention_backward"));
}

TEST_P(Cuda, BeforeAmpereAttentionIsTheEfficientKind) {
  const PretendGpu gpu(/*is_ampere=*/false);
  const auto trial = std::ranges::find(ops::trials(), std::string_view("attention"), &ops::Trial::name);
  EXPECT_EQ(ops::check(*trial, {.precision = GetParam()}, ops::Depth::kQuick).fault, "");
  EXPECT_EQ(PretendGpu::calls["aten::_efficient_attention_backward"], 5);
}

TEST_P(Cuda, AModelTrainsAsOnTheCpu) {
  const Steps expected = train_three_steps(Precision::kFloat32);
  const PretendGpu gpu;
  const int64_t before = kernels_played;
  const Steps got = train_three_steps(GetParam());
  // In each step, 8 norms of blocks run twice and go back, and the 3 others once. So do 4 activations, twice. Then
  // there are the patches, and the optimizer: two stretches for each block, and the rest.
  EXPECT_EQ(kernels_played - before, 3 * (8 * 3 + 3 * 2 + 4 * 3 + 1 + 10));
  // Sixteen roundings to the compute type.
  const double limit = GetParam() == Precision::kFloat32 ? 1e-4 : GetParam() == Precision::kFloat16 ? 0x1p-7 : 0x1p-4;
  for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(got.losses[i], expected.losses[i], limit * expected.losses[i]);
  EXPECT_LT(relative_error(got.first_grads, expected.first_grads), limit);
  EXPECT_LT(relative_error(got.update, expected.update), limit);
}

INSTANTIATE_TEST_SUITE_P(In, Cuda, ::testing::Values(Precision::kFloat32, Precision::kBFloat16, Precision::kFloat16),
                         [](const auto& test) { return std::string(to_name(kPrecisionNames, test.param)); });

TEST(Player, ShowsAMissingBarrierAndRefusesADividedOne) {
  const auto blocks_that_saw_every_warp = [](bool with_barrier) {
    int64_t count = 0;
    std::array<int, 2> shared{};
    play({.gridDim = 4, .blockDim = 64}, [&] {
      shared[threadIdx.x / 32] = blockIdx.x + 1;
      if (with_barrier) __syncthreads();
      if (threadIdx.x == 0 && shared[0] == shared[1]) ++count;
    });
    return count;
  };
  EXPECT_EQ(blocks_that_saw_every_warp(true), 4);
  EXPECT_EQ(blocks_that_saw_every_warp(false), 2);
  const auto on_half = [](void (*call)()) {
    return play({.blockDim = 32}, [=] {
      if (threadIdx.x < 16) call();
    });
  };
  EXPECT_STREQ(on_half(__syncthreads), "only a part of a block reaches a barrier");
  EXPECT_STREQ(on_half([] { __shfl_xor_sync(~0U, 0, 1); }), "only a part of a warp shuffles");
}

}  // namespace diptych::testing
