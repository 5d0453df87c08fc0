#include "models/fastvit/fastvit.h"

#include "nn/recompute.h"
#include "ops/to_patches.h"

namespace diptych {
namespace {

constexpr int64_t kLargeSide = FastVitConfig::kLargeSide;
const Init kSmallWeights = Init::normal(0.02);

Linear pointwise_in_fp32(const Scope& scope, int64_t outputs, int64_t inputs) {
  return {scope, {outputs, inputs, 1, 1}, Init::by_fan_in(inputs), Init::by_fan_in(inputs), Arithmetic::kFloat32};
}

FilterKind dense_with_gelu(const Convolution::Shape& shape) { return {shape, false, true}; }

}  // namespace

Excitation::Excitation(const Scope& scope, int64_t width, int64_t hidden)
    : Layer(scope),
      first_(pointwise_in_fp32(child("fc1"), hidden, width)),
      second_(pointwise_in_fp32(child("fc2"), width, hidden)) {}

at::Tensor Excitation::forward(const at::Tensor& x) const {
  const at::Tensor gates = second_(gelu(first_(x.mean({1, 2})), Gelu::kRelu)).sigmoid();
  return gelu(x.mul(gates.view({x.size(0), 1, 1, -1})).flatten(0, 2), Gelu::kExact).value.view(x.sizes());
}

FastVitBlock::FastVitBlock(const Scope& scope, const FastVitConfig& config, size_t stage, int64_t index)
    : Layer(scope),
      index_(index),
      mixer_(make_if<RepMixer>(!FastVitConfig::attends(stage), child("token_mixer"), config.widths[stage])),
      batch_norm_(make_if<BatchNorm>(!mixer_ && !config.is_deep(), child("norm"), config.widths[stage])),
      layer_norm_(make_if<LayerNorm>(!mixer_ && config.is_deep(), child("norm"), config.widths[stage], 1e-5)),
      attention_(make_if<Attention>(
          !mixer_, child("token_mixer"),
          Attention::Options{.width = config.widths[stage], .in = kSmallWeights, .out = kSmallWeights, .in_bias = {}})),
      attention_scale_(make_if<ChannelScale>(!mixer_, child("layer_scale_1"), config.widths[stage])),
      filter_(child("mlp"), {.shape = {config.widths[stage], config.widths[stage], kLargeSide}},
              {{"conv", kLargeSide, kSmallWeights}}),
      mlp_(child("mlp"), {.width = config.widths[stage],
                          .hidden = config.mlp_ratio() * config.widths[stage],
                          .gelu = Gelu::kExact,
                          .first = kSmallWeights,
                          .second = kSmallWeights,
                          .as_convolutions = true}),
      mlp_scale_(child(mixer_ ? "layer_scale" : "layer_scale_2"), config.widths[stage]) {}

at::Tensor FastVitBlock::forward(const at::Tensor& x, const ImagePass& pass) const {
  using Site = Dropout::Site;
  const auto add = [&](const at::Tensor& to, const at::Tensor& rows, Site site, const ChannelScale& scale) {
    return add_scaled(to, pass.dropout.drop_path(rows, site, index_).view(to.sizes()), scale.factors());
  };
  const at::Tensor mixed = mixer_ ? (*mixer_)(x, pass.statistics)
                                  : add(x, attended(x, pass.statistics), Site::kAttentionBranch, *attention_scale_);
  return add(mixed, mlp_(filter_(mixed, pass.statistics).flatten(0, 2), {}), Site::kMlpBranch, mlp_scale_);
}

at::Tensor FastVitBlock::attended(const at::Tensor& x, Statistics statistics) const {
  const std::vector<int64_t> offsets = Sequences::uniform(x.size(0), x.size(1) * x.size(2), Keep::kAll).offsets;
  const ops::AttentionLayout layout{offsets, offsets, x.size(3) / FastVitConfig::kHeadWidth};
  const at::Tensor normalized = batch_norm_ ? (*batch_norm_)(x, statistics, {.relu = false}) : (*layer_norm_)(x);
  return (*attention_)(normalized.flatten(0, 2), {.layout = std::make_shared<ops::AttentionLayout>(layout)});
}

// timm rounds a quarter of the channels to a multiple of 8.
FastVitDownsample::FastVitDownsample(const Scope& scope, int64_t inputs, int64_t outputs, bool excites)
    : Layer(scope),
      filter_(child("proj.0"), {.shape = {inputs, outputs, kLargeSide, 2}, .has_gelu = !excites},
              {{"large_conv", kLargeSide}, {"small_conv", 3}}),
      excitation_(
          make_if<Excitation>(excites, child("proj.0.se"), outputs, 8 * std::max<int64_t>(1, (outputs + 16) / 32))),
      pointwise_(mobile_one(child("proj.1"), dense_with_gelu({outputs, outputs, 1}))) {}

at::Tensor FastVitDownsample::forward(const at::Tensor& x, Statistics statistics) const {
  const at::Tensor y = filter_(x, statistics);
  return pointwise_(excitation_ ? (*excitation_)(y) : y, statistics);
}

FastVit::FastVit(const Scope& scope, const FastVitConfig& config, const PreprocessConfig& preprocess)
    : Encoder(scope),
      preprocess_(preprocess),
      stem_dense_(mobile_one(child("stem.0"), dense_with_gelu({3, config.widths[0], 3, 2}), !config.is_deep())),
      stem_depthwise_(mobile_one(
          child("stem.1"), {.shape = {config.widths[0], config.widths[0], 3, 2}, .has_gelu = true}, !config.is_deep())),
      stem_pointwise_(mobile_one(child("stem.2"), dense_with_gelu({config.widths[0], config.widths[0], 1}))),
      stages_(make_stages(config)),
      excitation_(child("final_conv.se"), config.features(), config.features() / 16),
      last_(mobile_one(child("final_conv"), {.shape = {config.widths.back(), config.features(), 3}})) {}

std::deque<FastVit::Stage> FastVit::make_stages(const FastVitConfig& config) {
  std::deque<Stage> stages;
  int64_t index = 0;
  for (size_t number = 0; number < config.widths.size(); ++number) {
    const auto place = [&](const auto&... name) { return child(concat("stages.", number, ".", name...)); };
    const int64_t width = config.widths[number];
    const Init by_taps = Init::by_fan_in(kLargeSide * kLargeSide);
    Stage& stage = stages.emplace_back();
    if (number > 0) {
      stage.downsample = std::make_unique<FastVitDownsample>(place("downsample"), config.widths[number - 1], width,
                                                             config.excites(number));
    }
    stage.positions = make_if<Depthwise>(FastVitConfig::attends(number), place("pos_emb.pos_enc"),
                                         Convolution::Shape{width, width, kLargeSide}, by_taps, by_taps);
    for (int64_t i = 0; i < config.depths[number]; ++i)
      stage.blocks.emplace_back(place("blocks.", i), config, number, index++);
  }
  return stages;
}

LayerGroups FastVit::layer_groups() const {
  std::vector<const Module*> blocks;
  for (const Stage& stage : stages_) {
    for (const FastVitBlock& block : stage.blocks) blocks.push_back(&block);
  }
  return groups_of_blocks(*this, stem_pointwise_, blocks);
}

Encoded FastVit::forward(const at::Tensor& pixels, const ImagePass& pass) const {
  const Statistics statistics = pass.statistics;
  at::Tensor x =
      ops::to_patches(pixels, 1, preprocess_.mean, preprocess_.std, runtime().compute_type()).view(pixels.sizes());
  for (const ParallelConvolutions* layer : {&stem_dense_, &stem_depthwise_, &stem_pointwise_})
    x = (*layer)(x, statistics);
  for (const Stage& stage : stages_) {
    if (stage.downsample) x = (*stage.downsample)(x, statistics);
    if (stage.positions) x = (*stage.positions)(x).add(x);
    for (const FastVitBlock& block : stage.blocks) {
      const auto run = [&block, pass](const ops::Tensors& in) { return block(in[0], pass); };
      x = recomputes() ? recompute(block, {x}, run) : run({x});
    }
  }
  return {pass.dropout(excitation_(last_(x, statistics)).mean({1, 2}))};
}

}  // namespace diptych
