#include "models/resnet/resnet.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/max_pool2d_with_indices.h>

#include "nn/recompute.h"
#include "ops/convolution.h"
#include "ops/to_patches.h"

namespace diptych {
namespace {

std::vector<Convolution::Shape> stem_shapes(const ResNetConfig& config) {
  if (config.width < 1 || std::ranges::min(config.layers) < 1) {
    fail("a ResNet needs a positive width, and at least one block in each of its four stages");
  }
  if (!config.is_modified()) return {{3, config.width, 7, 2}};
  const int64_t half = config.width / 2;
  return {{3, half, 3, 2}, {half, half, 3}, {half, config.width, 3}};
}

Init by_width(int64_t width) { return Init::normal(1 / std::sqrt(width)); }

Linear in_fp32(const Scope& scope, int64_t outputs, int64_t inputs) {
  return {scope, {outputs, inputs}, by_width(inputs), Init::by_fan_in(inputs), Arithmetic::kFloat32};
}

}  // namespace

AttentionPool::AttentionPool(const Scope& scope, const ResNetConfig& config, int64_t places)
    : Layer(scope),
      heads_(config.heads),
      positions_(declare("positional_embedding", {1 + places, config.channels()}, by_width(config.channels()))),
      k_(in_fp32(child("k_proj"), config.channels(), config.channels())),
      q_(in_fp32(child("q_proj"), config.channels(), config.channels())),
      v_(in_fp32(child("v_proj"), config.channels(), config.channels())),
      out_(in_fp32(child("c_proj"), config.embed_dim, config.channels())) {}

at::Tensor AttentionPool::forward(const at::Tensor& map) const {
  const at::Tensor places = map.to(at::kFloat).flatten(1, 2);
  const at::Tensor tokens = at::cat({places.mean(1, /*keepdim=*/true), places}, 1).add(positions_.tracked());
  return out_(attend_with_one_query(q_(tokens.select(1, 0)), tokens, k_.weight().tracked(), v_.weight().tracked(),
                                    v_.bias(), heads_));
}

ResNet::ResNet(const Scope& scope, const ResNetConfig& config, const PreprocessConfig& preprocess)
    : Encoder(scope), preprocess_(preprocess), stem_(child("")) {
  if (runtime().precision == Precision::kInt8)
    fail_usage("--precision int8 is not built for a ResNet's convolutions. Use --precision fp32.");
  for (int64_t i = 1; const Convolution::Shape& shape : stem_shapes(config)) {
    stem_layers_.emplace_back(stem_.child(concat("conv", i)), stem_.child(concat("bn", i)), shape, config);
    ++i;
  }
  int64_t inputs = config.width;
  for (size_t stage = 0; stage < config.layers.size(); ++stage) {
    const int64_t width = config.width << stage;
    for (int64_t i = 0; i < config.layers[stage]; ++i) {
      blocks_.emplace_back(child(concat("layer", stage + 1, ".", i)), inputs, width, stage > 0 && i == 0 ? 2 : 1,
                           config);
      inputs = width * config.expansion();
      if (!config.is_modified() || i + 1 == config.layers[stage]) ends_of_groups_.push_back(&blocks_.back());
    }
  }
  pool_ = make_if<AttentionPool>(config.is_modified(), child("attnpool"), config,
                                 config.outline(preprocess.size).patches());
}

LayerGroups ResNet::depth_groups() const { return groups_of_blocks(*this, stem_, ends_of_groups_); }

// Images are [images, height, width, channels], in the compute type.
Encoded ResNet::forward(const at::Tensor& pixels, const ImagePass& pass) const {
  at::Tensor x =
      ops::to_patches(pixels, 1, preprocess_.mean, preprocess_.std, runtime().compute_type()).view(pixels.sizes());
  const auto run = [&](const Module& part, const auto& step) {
    x = recomputes() ? recompute(part, {x}, [step](const ops::Tensors& inputs) { return step(inputs[0]); }) : step(x);
  };
  const Statistics statistics = pass.statistics;
  const at::Tensor path_scales = pass.dropout.path_scales(Dropout::Site::kMlpBranch);
  run(stem_, [this, statistics](const at::Tensor& images) { return run_stem(images, statistics); });
  for (int64_t i = 0; const ResNetBlock& block : blocks_) {
    const at::Tensor scales = path_scales.defined() ? path_scales[i++] : path_scales;
    run(block, [&block, statistics, scales](const at::Tensor& input) { return block(input, statistics, scales); });
  }
  return {pass.dropout(pool_ ? (*pool_)(x) : x.mean({1, 2}, /*keepdim=*/false, at::kFloat))};
}

at::Tensor ResNet::run_stem(at::Tensor x, Statistics statistics) const {
  for (const NormedConvolution& layer : stem_layers_) x = layer(x, statistics);
  if (pool_) return average_pool(x, 2);
  return ops::channels_last(
      std::get<0>(at::max_pool2d_with_indices(ops::channels_first(x), {3, 3}, {2, 2}, {1, 1}, {1, 1})));
}

}  // namespace diptych
