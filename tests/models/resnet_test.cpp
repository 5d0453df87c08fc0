#include "models/resnet/resnet.h"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/randint.h>

#include "base/error.h"
#include "ops/autograd.h"
#include "parallel/gradient_reducer.h"
#include "support/bare_model.h"
#include "support/ranks.h"
#include "support/tensors.h"

namespace diptych::testing {
namespace {

constexpr ResNetConfig kBasic{.layers = {1, 2, 1, 1}, .width = 6};
constexpr ResNetConfig kBottleneck{.layers = {2, 1, 1, 1}, .bottleneck = true, .width = 5};
constexpr double kTolerance = 1e-4;  // Twenty norms in a row each magnify the rounding of fp32.

// timm's network in ATen's own layers and in fp64, built from the names in a state.
class Reference {
 public:
  explicit Reference(const StateDict& start) {
    for (const auto& [name, value] : start) {
      const bool is_trained = name.ends_with("weight") || name.ends_with("bias");
      state[name] = is_trained ? exact(value) : value.to(at::kDouble);
    }
  }

  at::Tensor operator()(const at::Tensor& pixels, const at::Tensor& path_scales = {}) {
    at::Tensor x = pixels.permute({0, 3, 1, 2}).to(at::kDouble).div(255).contiguous();
    const PreprocessConfig preprocess;
    for (int64_t c = 0; c < 3; ++c) x.select(1, c).sub_(preprocess.mean[c]).div_(preprocess.std[c]);
    x = at::max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1);
    for (int64_t stage = 1, number = 0; stage <= 4; ++stage) {
      for (int64_t i = 0; state.contains(concat("layer", stage, ".", i, ".bn1.bias")); ++i, ++number) {
        x = block(x, concat("layer", stage, ".", i, "."), stage > 1 && i == 0 ? 2 : 1,
                  path_scales.defined() ? path_scales[number] : x.new_ones(1));
      }
    }
    return x.mean({2, 3});
  }

  StateDict state;

 private:
  at::Tensor layer(const at::Tensor& x, const std::string& conv, const std::string& norm, int64_t stride) {
    const at::Tensor weight = state.at(conv + ".weight");
    const bool training = at::GradMode::is_enabled();
    state.at(norm + ".num_batches_tracked").add_(training ? 1 : 0);
    return at::batch_norm(at::conv2d(x, weight, {}, stride, weight.size(2) / 2), state.at(norm + ".weight"),
                          state.at(norm + ".bias"), state.at(norm + ".running_mean"), state.at(norm + ".running_var"),
                          training, 0.1, 1e-5, false);
  }

  at::Tensor block(const at::Tensor& x, const std::string& at, int64_t stride, const at::Tensor& scales) {
    const bool bottleneck = state.contains(at + "conv3.weight");
    at::Tensor y = layer(x, at + "conv1", at + "bn1", bottleneck ? 1 : stride).relu();
    y = layer(y, at + "conv2", at + "bn2", bottleneck ? stride : 1);
    if (bottleneck) y = layer(y.relu(), at + "conv3", at + "bn3", 1);
    const bool downsamples = state.contains(at + "downsample.0.weight");
    const at::Tensor shortcut = downsamples ? layer(x, at + "downsample.0", at + "downsample.1", stride) : x;
    return y.mul(scales.view({-1, 1, 1, 1})).add(shortcut).relu();
  }
};

struct Model {
  explicit Model(const ResNetConfig& config, Precision precision = Precision::kFloat32)
      : root({.precision = precision}), net(root.child(""), config, {}) {}

  Model(const ResNetConfig& config, const StateDict& state, Precision precision = Precision::kFloat32)
      : Model(config, precision) {
    store.load(state);
    store.make_trainable();
  }

  // With the batch's statistics if gradients are on.
  at::Tensor run(const at::Tensor& pixels, const Dropout& dropout = {}) const {
    const Statistics statistics = at::GradMode::is_enabled() ? Statistics::kBatch : Statistics::kRunning;
    return net(pixels, {.statistics = statistics, .dropout = dropout}).embeddings;
  }

  at::Tensor step(const at::Tensor& pixels, const at::Tensor& grad, const Dropout& dropout = {}) const {
    const at::Tensor features = run(pixels, dropout);
    ops::backpropagate(features, grad);
    return features.detach();
  }

  BareModel root;
  ParameterStore& store = root.store;
  ResNet net;
};

// A state in which no gain is zero and no statistic is trivial, and a batch of odd sides.
struct Problem {
  explicit Problem(const ResNetConfig& config) {
    at::manual_seed(1);
    Model model(config);
    model.store.initialize(0);
    state = model.store.buffers();
    for (const auto& parameter : model.store.all()) state[parameter->name()] = parameter->value();
    for (const auto& [name, value] : state) {
      if (value.dim() == 1)
        name.ends_with("bias") || name.ends_with("mean") ? value.normal_(0, 0.3) : value.uniform_(0.5, 1.5);
    }
    pixels = at::randint(256, {4, 70, 45, 3}, at::kByte);
    grad = random_floats({4, config.channels()});
    blocks = config.outline({}).blocks;
    dropout = drop_paths(keys);
    path_scales = dropout.path_scales(Dropout::Site::kMlpBranch);
    EXPECT_TRUE(path_scales.eq(0).any().item<bool>());
  }

  Dropout drop_paths(std::span<const int64_t> own_keys) const { return {{.path = 0.5}, own_keys, blocks, at::kCPU}; }

  StateDict state;
  at::Tensor pixels, grad, path_scales;
  std::vector<int64_t> keys{1, 2, 3, 4};
  int64_t blocks;
  Dropout dropout;
};

void expect_same_state(const Model& model, const Reference& reference) {
  for (const auto& parameter : model.store.all()) {
    EXPECT_TRUE(close(parameter->grad().sum(), reference.state.at(parameter->name()).grad(), kTolerance))
        << parameter->name();
  }
  for (const auto& [name, buffer] : model.store.buffers()) EXPECT_TRUE(close(buffer, reference.state.at(name))) << name;
}

}  // namespace

TEST(ResNet, HasTimmsParametersAndStartsAsItDoes) {
  const auto size = [](const ResNetConfig& config) {
    int64_t total = 0;
    const Model model(config);
    for (const auto& parameter : model.store.all()) total += parameter->size();
    return total + (config.channels() + 1) * 1000;
  };
  EXPECT_EQ(size({{2, 2, 2, 2}}), 11'689'512);
  EXPECT_EQ(size({{3, 4, 6, 3}, true}), 25'557'032);

  Model model({{1, 1, 1, 1}, true, 16});
  model.store.initialize(0);
  std::vector<std::string> names;
  for (const auto& parameter : model.store.all()) {
    const std::string& name = names.emplace_back(parameter->name());
    const at::Tensor& value = parameter->value();
    if (value.dim() == 4) {
      EXPECT_NEAR(value.var().item<double>() * value.numel() / value.size(1), 2, 0.5) << name;
    } else {
      EXPECT_TRUE(value.eq(name.ends_with("bias") || name.ends_with("bn3.weight") ? 0 : 1).all().item<bool>()) << name;
    }
  }
  EXPECT_EQ(join(std::vector{names[0], names[2], names[3], names[11], names[12], names[13]}),
            "conv1.weight, bn1.bias, layer1.0.conv1.weight, layer1.0.bn3.bias, layer1.0.downsample.0.weight, "
            "layer1.0.downsample.1.weight");
}

TEST(ResNet, AgreesWithAutogradOverTwoBatchesAndThenEvaluates) {
  for (const ResNetConfig& config : {kBasic, kBottleneck}) {
    const Problem problem(config);
    const Model model(config, problem.state);
    Reference reference(problem.state);
    const at::Tensor mixed = problem.pixels.mul(0.7).add(problem.pixels.flip(0), 0.3), untouched = mixed.clone();
    for (const auto& [pixels, dropout] : {std::pair{problem.pixels, Dropout()}, {mixed, problem.dropout}}) {
      const at::Tensor expected = reference(pixels, dropout.path_scales(Dropout::Site::kMlpBranch));
      expected.backward(problem.grad);
      EXPECT_TRUE(close(model.step(pixels, problem.grad, dropout), expected, kTolerance));
    }
    EXPECT_TRUE(mixed.equal(untouched));
    const at::NoGradGuard no_grad;
    EXPECT_TRUE(close(model.run(problem.pixels), reference(problem.pixels)));
    expect_same_state(model, reference);

    Model frozen(config);
    frozen.store.load(problem.state);
    EXPECT_TRUE(close(frozen.run(problem.pixels), Reference(problem.state)(problem.pixels)));
    EXPECT_EQ(frozen.run(problem.pixels.slice(0, 0, 0)).size(0), 0);
  }
}

TEST(ResNet, RecomputingChangesNoBit) {
  const Problem problem(kBottleneck);
  Model kept(kBottleneck, problem.state), recomputed(kBottleneck, problem.state);
  recomputed.net.set_recompute(true);
  for (const Model* model : {&kept, &recomputed}) model->step(problem.pixels, problem.grad, problem.dropout);
  EXPECT_TRUE(recomputed.store.flat_grads().equal(kept.store.flat_grads()));
  for (const auto& [name, buffer] : kept.store.buffers()) {
    EXPECT_TRUE(recomputed.store.buffers().at(name).equal(buffer)) << name;
  }
}

TEST(ResNet, RanksThatShareStatisticsActAsOne) {
  const Problem problem(kBottleneck);
  Reference reference(problem.state);
  const at::Tensor expected = reference(problem.pixels, problem.path_scales);
  expected.backward(problem.grad);
  on_ranks(2, [&](const Group& group) {
    Model model(kBottleneck, problem.state);
    sync_statistics(model.root, group);
    model.net.set_recompute(group.is_rank0());  // Which must add no collective.
    GradientReducer sum(model.store, model.store.undivided(), group, at::kFloat, /*bucket_values=*/2000);
    sum.start();
    const at::Tensor features = model.step(group.own_slice(problem.pixels), group.own_slice(problem.grad),
                                           problem.drop_paths(std::span(problem.keys).subspan(2 * group.rank(), 2)));
    EXPECT_GT(sum.buckets_sent(), 5);
    sum.finish();
    EXPECT_TRUE(close(group.all_gather(features), expected, kTolerance));
    expect_same_state(model, reference);
  });
}

TEST(ResNet, SixteenBitsStayNearFp32) {
  const Problem problem(kBasic);
  Model wide(kBasic, problem.state);
  const at::Tensor expected = wide.step(problem.pixels, problem.grad, problem.dropout);
  for (const auto& [precision, rounding] : {std::pair{Precision::kBFloat16, 0x1p-8}, {Precision::kFloat16, 0x1p-11}}) {
    Model narrow(kBasic, problem.state, precision);
    const at::Tensor features = narrow.step(problem.pixels, problem.grad, problem.dropout);
    EXPECT_EQ(features.scalar_type(), at::kFloat);
    EXPECT_TRUE(close(features, expected, 16 * rounding));
    // That share of the ReLUs switch, and each makes an error as large as its gradient.
    const at::Tensor error = narrow.store.flat_grads().sub(wide.store.flat_grads());
    EXPECT_LT(error.norm().div(wide.store.grad_norm()).item<double>(), 8 * std::sqrt(rounding));
  }
}

TEST(ResNet, ABatchThatOverflowsLeavesTheStatisticsAlone) {
  const Problem problem(kBasic);
  for (const float spoiler : {NAN, INFINITY}) {
    const Model model(kBasic, problem.state);
    const at::Tensor pixels = problem.pixels.to(at::kFloat);
    pixels[1][30][20].fill_(spoiler);
    EXPECT_TRUE(model.run(pixels).isnan().all().item<bool>());
    for (const auto& [name, buffer] : model.store.buffers()) {
      EXPECT_EQ(buffer.equal(problem.state.at(name)), !name.ends_with("tracked")) << name;
    }
  }
}

TEST(ResNet, RefusesWhatItCannotDo) {
  EXPECT_THROW(Model(kBasic, Precision::kInt8), UsageError);
  EXPECT_THROW(Model(ResNetConfig{{1, 0, 1, 1}}), Error);
  const Model model(kBasic, Problem(kBasic).state);
  const at::Tensor one_small_image = at::randint(256, {1, 32, 32, 3}, at::kByte);
  EXPECT_THROW(model.run(one_small_image), Error);
  const at::NoGradGuard no_grad;
  EXPECT_EQ(model.run(one_small_image).size(0), 1);
}

}  // namespace diptych::testing
