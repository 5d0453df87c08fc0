#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn_like.h>

#include <nlohmann/json.hpp>

#include "models/classifier/classifier.h"
#include "ops/autograd.h"
#include "support/bare_model.h"
#include "support/tensors.h"

namespace diptych::testing {
namespace {

std::string names_of(const std::vector<Parameter*>& parameters) {
  std::vector<std::string> names;
  names.reserve(parameters.size());
  for (const Parameter* parameter : parameters) names.push_back(parameter->name());
  return join(names, " ");
}

const std::array kModels{
    R"({"architecture": "vit_tiny_patch4_8", "model_args": {"embed_dim": 24, "depth": 2, "init_values": 0.5}})",
    R"({"architecture": "vit_base_patch16_siglip_224",
        "model_args": {"img_size": 8, "patch_size": 4, "embed_dim": 24, "depth": 1}})",
    R"({"architecture": "open_clip", "pretrained_cfg": {"input_size": [3, 32, 32]},
        "model_args": {"embed_dim": 8, "vision_cfg": {"layers": [1, 1, 1, 1], "width": 2}}})",
    R"({"architecture": "eva02_base_patch16_clip_224",
        "model_args": {"img_size": 8, "patch_size": 4, "embed_dim": 24, "depth": 2, "num_heads": 2}})",
    R"({"architecture": "eva02_enormous_patch14_clip_224",
        "model_args": {"img_size": 8, "patch_size": 4, "embed_dim": 16, "depth": 2, "num_heads": 2}})",
    R"({"architecture": "vit_pe_core_tiny_patch16_384",
        "model_args": {"img_size": 8, "patch_size": 4, "embed_dim": 24, "depth": 2, "num_heads": 2}})",
    R"({"architecture": "vit_base_mci_224", "model_args": {"img_size": 32, "embed_dim": 24, "depth": 1}})",
    R"({"architecture": "convnext_tiny", "pretrained_cfg": {"input_size": [3, 32, 32]},
        "model_args": {"depths": [1, 1, 1, 1], "dims": [4, 6, 8, 12]}})",
    R"({"architecture": "fastvit_mci0", "pretrained_cfg": {"input_size": [3, 32, 32]},
        "model_args": {"layers": [1, 1, 1, 1], "embed_dims": [4, 8, 16, 32]}})",
    R"({"architecture": "naflexvit_base_patch16_siglip", "pretrained_cfg": {"input_size": [3, 8, 8]},
        "model_args": {"patch_size": 4, "embed_dim": 24, "depth": 1, "pos_embed_grid_size": 3}})",
};

// A classifier with no weight at zero, and a batch for it.
class Tiny {
 public:
  explicit Tiny(const char* json) : model("tiny", config_of(json), {}) {
    at::manual_seed(0);
    model.store().initialize(0);
    for (const Parameter* parameter : model.parameters())
      parameter->value().add_(at::randn_like(parameter->value()), 0.2);
    const int64_t side = model.config().preprocess.size.width;
    pixels_ = at::randint(256, {4, side, side, 3}, at::kByte);
    weights_ = random_floats({4, 3});
  }

  at::Tensor step(Statistics statistics = Statistics::kBatch) {
    if (!model.store().is_trainable()) model.store().make_trainable();
    model.store().clear_grads();
    const at::Tensor logits = model.logits(pixels_, {.statistics = statistics});
    ops::backpropagate(logits, weights_);
    return logits.detach().mul(weights_).sum();
  }

  Classifier model;

 private:
  static ClassifierConfig config_of(const char* json) {
    ClassifierConfig config = parse_timm_config(parse_json(json));
    config.classes = {3};
    return config;
  }

  at::Tensor pixels_, weights_;
};

class EachFamily : public ::testing::TestWithParam<const char*> {};

}  // namespace

TEST(Module, ListsItsOwnParametersAndThenItsChildrensAsPyTorchDoes) {
  BareModel model;
  const Init zero = Init::constant(0);
  const Linear named(model.child("out"), {2, 2}, zero), joined(model.child("in_"), {2, 2}, zero, std::nullopt);
  Module unnamed(model.child(""));
  const LayerNorm norm(unnamed.child("norm"), 2, 1e-5);
  unnamed.declare("table", {2}, zero);
  model.declare("scale", {}, zero);
  EXPECT_EQ(names_of(model.parameters()), "in_weight table scale out.weight out.bias norm.weight norm.bias");
  EXPECT_EQ(names_of(unnamed.parameters()), "table norm.weight norm.bias");
  EXPECT_EQ(model.modules<Linear>().size(), 2);
}

TEST(Module, HooksRunAroundEachLayerAndChangeNothing) {
  Tiny plain(kModels[0]), hooked(kModels[0]);
  std::string calls;
  const auto note = [&](Module& module, const char* before, const char* after) {
    module.before_forward([&calls, before](const Module& /*module*/) { calls += before; });
    module.after_forward([&calls, after](const Module& /*module*/) { calls += after; });
  };
  Block& block = *hooked.model.modules<Block>()[0];
  note(block, "[", "]");
  for (Linear* linear : block.modules<Linear>()) note(*linear, "(", ")");
  for (LayerNorm* norm : block.modules<LayerNorm>()) note(*norm, "<", ">");
  hooked.model.set_recompute(true);
  EXPECT_TRUE(close(hooked.step(), plain.step()));
  EXPECT_TRUE(close(hooked.model.store().flat_grads(), plain.model.store().flat_grads()));
  EXPECT_EQ(calls, "[<>()()<>()()][<>()()<>()()]");
}

TEST_P(EachFamily, EachParameterHasItsGradientWhateverElseIsFrozen) {
  Tiny whole(GetParam());
  whole.step();
  const std::vector<Parameter*> expected = whole.model.parameters();
  const auto check = [&](const std::function<bool(size_t)>& trains, bool recompute) {
    Tiny part(GetParam());
    part.model.set_recompute(recompute);
    const std::vector<Parameter*> parameters = part.model.parameters();
    for (size_t i = 0; i < parameters.size(); ++i) parameters[i]->requires_grad = trains(i);
    part.step();
    for (size_t i = 0; i < parameters.size(); ++i) {
      ASSERT_EQ(parameters[i]->is_trained(), trains(i));
      if (!trains(i)) continue;
      // Some gradients are 0 but for rounding, so the scale is that of them all.
      EXPECT_LT(parameters[i]->grad().sum().sub(expected[i]->grad().sum()).norm().item<double>(),
                1e-5 * whole.model.store().grad_norm().item<double>())
          << parameters[i]->name();
    }
  };
  for (size_t alone = 0; alone < expected.size(); ++alone)
    check([alone](size_t i) { return i == alone; }, alone % 3 == 0);
  for (const size_t rest : {0, 1}) check([rest](size_t i) { return i % 2 == rest; }, /*recompute=*/false);
}

TEST_P(EachFamily, RecomputingChangesNoBit) {
  Tiny kept(GetParam()), recomputed(GetParam());
  recomputed.model.set_recompute(true);
  EXPECT_TRUE(recomputed.step().equal(kept.step()));
  EXPECT_TRUE(recomputed.model.store().flat_grads().equal(kept.model.store().flat_grads()));
}

TEST_P(EachFamily, ABlocksParametersAreContiguous) {
  Tiny tiny(GetParam());
  tiny.model.store().make_trainable();
  int64_t blocks = 0;
  for (const Module* module : tiny.model.modules()) {
    if (!module->is_block()) continue;
    int64_t first = INT64_MAX, last = 0, total = 0;
    for (const Parameter* parameter : module->parameters()) {
      const auto [begin, end] = parameter->extent();
      first = std::min(first, begin);
      last = std::max(last, end);
      total += end - begin;
    }
    EXPECT_EQ(last - first, total);
    ++blocks;
  }
  EXPECT_EQ(blocks, tiny.model.config().outline().blocks);
}

TEST_P(EachFamily, ItsConfigComesBackFromItsDescription) {
  const Tiny tiny(GetParam());
  const Classifier again("tiny", parse_timm_config(classifier_json(tiny.model.config())), {});
  EXPECT_EQ(classifier_json(again.config()), classifier_json(tiny.model.config()));
  EXPECT_EQ(names_of(again.parameters()), names_of(tiny.model.parameters()));
}

INSTANTIATE_TEST_SUITE_P(Of, EachFamily, ::testing::ValuesIn(kModels));

// Against the slope of the output along the first convolution's gradient.
TEST(BatchNorm, AGradientPassesThroughRunningStatistics) {
  Tiny tiny(kModels[2]);
  tiny.step(Statistics::kRunning);
  const Parameter& first = *tiny.model.parameters()[0];
  const at::Tensor grad = first.grad().sum().clone();
  const auto norm = grad.norm().item<double>();
  constexpr double kStep = 1e-3;
  first.value().add_(grad, kStep / norm);
  const auto above = tiny.step(Statistics::kRunning).item<double>();
  first.value().add_(grad, -2 * kStep / norm);
  EXPECT_NEAR((above - tiny.step(Statistics::kRunning).item<double>()) / (2 * kStep), norm, 0.02 * norm);
}

TEST(Autograd, ABackwardPassOverwritesOnlyWhatNobodyElseSees) {
  at::Tensor x = random_floats({4, 6});
  const void* memory = x.const_data_ptr();
  EXPECT_NE(ops::writable(x.view({6, 4})).const_data_ptr(), memory);
  x = x.view({6, 4});
  EXPECT_EQ(ops::writable(std::move(x)).const_data_ptr(), memory);
}

}  // namespace diptych::testing
