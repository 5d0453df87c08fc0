#include "models/convnext/convnext.h"

#include "nn/recompute.h"
#include "ops/to_patches.h"

namespace diptych {
namespace {

const Init kWeights = Init::normal(0.02), kBiases = Init::constant(0);

}  // namespace

ConvNextBlock::ConvNextBlock(const Scope& scope, int64_t width, double norm_eps, int64_t index)
    : Layer(scope),
      index_(index),
      gamma_(declare("gamma", {width}, Init::constant(1e-6))),
      filter_(child("conv_dw"), {width, width, ConvNextConfig::kFilterSide}, kWeights, kBiases),
      norm_(child("norm"), width, norm_eps),
      mlp_(child("mlp"), {width, ConvNextConfig::kMlpRatio * width, Gelu::kExact, kWeights, kWeights}) {}

at::Tensor ConvNextBlock::forward(const at::Tensor& x, const Dropout& dropout) const {
  Stream filtered{filter_(x).flatten(0, 2)};
  const at::Tensor branch =
      dropout.drop_path(mlp_(norm_.after_adding(filtered), {}), Dropout::Site::kMlpBranch, index_);
  return add_scaled(x, branch.view(x.sizes()), gamma_.tracked());
}

ConvNext::ConvNext(const Scope& scope, const ConvNextConfig& config, const PreprocessConfig& preprocess)
    : Encoder(scope),
      preprocess_(preprocess),
      stem_(child("stem.0"), {config.widths[0], 3, ConvNextConfig::kPatchSide, ConvNextConfig::kPatchSide}, kWeights,
            kBiases, Arithmetic::kNoIntegers),
      stem_norm_(child("stem.1"), config.widths[0], config.norm_eps) {
  int64_t index = 0;
  for (size_t number = 0; number < config.widths.size(); ++number) {
    const auto place = [&](const auto&... name) { return child(concat("stages.", number, ".", name...)); };
    const int64_t width = config.widths[number];
    Stage& stage = stages_.emplace_back();
    if (number > 0) {
      const int64_t inputs = config.widths[number - 1];
      stage.norm = std::make_unique<LayerNorm>(place("downsample.0"), inputs, config.norm_eps);
      stage.downsample = std::make_unique<PatchConvolution>(place("downsample.1"), Convolution::Shape{inputs, width, 2},
                                                            kWeights, kBiases);
    }
    for (int64_t i = 0; i < config.depths[number]; ++i)
      stage.blocks.emplace_back(place("blocks.", i), width, config.norm_eps, index++);
  }
  norm_ = std::make_unique<LayerNorm>(child("head.norm"), config.widths.back(), config.norm_eps);
}

LayerGroups ConvNext::layer_groups() const {
  std::vector<const Module*> blocks;
  for (const Stage& stage : stages_) {
    for (const ConvNextBlock& block : stage.blocks) blocks.push_back(&block);
  }
  return groups_of_blocks(*this, stem_norm_, blocks);
}

Encoded ConvNext::forward(const at::Tensor& pixels, const ImagePass& pass) const {
  constexpr int64_t kSide = ConvNextConfig::kPatchSide;
  const at::Tensor patches =
      ops::to_patches(pixels, kSide, preprocess_.mean, preprocess_.std, runtime().compute_type());
  at::Tensor x = stem_norm_(stem_(patches)).view({pixels.size(0), pixels.size(1) / kSide, pixels.size(2) / kSide, -1});
  for (const Stage& stage : stages_) {
    if (stage.downsample) x = (*stage.downsample)((*stage.norm)(x));
    for (const ConvNextBlock& block : stage.blocks) {
      const auto run = [&block, dropout = pass.dropout](const ops::Tensors& in) { return block(in[0], dropout); };
      x = recomputes() ? recompute(block, {x}, run) : run({x});
    }
  }
  return {pass.dropout((*norm_)(x.mean({1, 2})))};
}

}  // namespace diptych
