#include "models/resnet.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/max_pool2d_with_indices.h>
#include <ATen/ops/max_pool2d_with_indices_backward.h>

#include "base/error.h"
#include "ops/autograd.h"
#include "ops/convolution.h"
#include "ops/to_patches.h"

namespace diptych {
namespace {

constexpr std::array<int64_t, 2> kPoolSide{3, 3}, kPoolStride{2, 2}, kPoolPadding{1, 1}, kPoolDilation{1, 1};

std::vector<Convolution::Shape> stem_shapes(const ResNetConfig& config) {
  if (config.width < 1 || std::ranges::min(config.layers) < 1) {
    fail("a ResNet needs a positive width, and at least one block in each of its four stages");
  }
  if (!config.modified) return {{3, config.width, 7, 2}};
  const int64_t half = config.width / 2;
  return {{3, half, 3, 2}, {half, half, 3}, {half, config.width, 3}};
}

}  // namespace

// One forward pass, until its backward pass has run.
struct ResNet::Pass {
  at::Tensor images;
  Statistics statistics;
  bool recompute;
  std::array<BatchNorm::Saved, 3> stem;
  at::Tensor maxima;  // Where the pooling found them.
  std::vector<ResNetBlock::Saved> blocks;
};

ResNet::ResNet(const Scope& scope, const ResNetConfig& config, const PreprocessConfig& preprocess)
    : preprocess_(preprocess), compute_type_(scope.runtime().compute_type()), is_modified_(config.modified) {
  for (const Convolution::Shape& shape : stem_shapes(config))
    stem_.emplace_back(scope / concat("conv", stem_.size() + 1), scope / concat("bn", stem_.size() + 1), shape, config);
  for (size_t stage = 0; stage < config.layers.size(); ++stage) {
    for (int64_t i = 0; i < config.layers[stage]; ++i) {
      blocks_.emplace_back(scope / concat("layer", stage + 1, ".", i), blocks_.empty() ? config.width : features(),
                           config.width << stage, stage > 0 && i == 0 ? 2 : 1, config);
    }
  }
}

void ResNet::sync_statistics(const Group& group) {
  for (NormedConvolution& step : stem_) step.norm.sync_statistics(group);
  for (ResNetBlock& block : blocks_) block.sync_statistics(group);
}

at::Tensor ResNet::operator()(const at::Tensor& pixels, const at::Tensor& path_scales) const {
  const Statistics statistics = at::GradMode::is_enabled() ? Statistics::kBatch : Statistics::kRunning;
  return feature_map(pixels, statistics, path_scales).mean({1, 2}, /*keepdim=*/false, at::kFloat);
}

at::Tensor ResNet::feature_map(const at::Tensor& pixels, Statistics statistics, const at::Tensor& path_scales) const {
  const at::AutoGradMode unless_locked(at::GradMode::is_enabled() && !stem_[0].norm.is_locked());
  TORCH_CHECK(!at::GradMode::is_enabled() || statistics != Statistics::kRunning,
              "the running statistics have no backward pass");
  TORCH_CHECK(!path_scales.defined() || path_scales.sizes().equals({blocks(), pixels.size(0)}),
              "ResNet expects path scales of [blocks, images], and got ", path_scales.sizes());
  const at::Tensor images = ops::to_patches(pixels, 1, preprocess_.mean, preprocess_.std, compute_type_);
  const auto pass = std::make_shared<Pass>(
      Pass{.images = images.view(pixels.sizes()), .statistics = statistics, .recompute = recompute_});
  at::Tensor x = stem_forward(*pass);
  if (recompute_ || !at::GradMode::is_enabled()) {
    for (BatchNorm::Saved& step : pass->stem) step = {.norm = step.norm};
    pass->maxima.reset();
  }
  for (int64_t i = 0; i < blocks(); ++i) {
    ResNetBlock::Saved saved;
    x = blocks_[i].forward(x, statistics, path_scales.defined() ? path_scales[i] : path_scales, saved);
    if (recompute_) saved.drop_activations();
    if (at::GradMode::is_enabled()) pass->blocks.push_back(std::move(saved));
  }
  return ops::with_backward(x, {}, [this, pass](const at::Tensor& grad) {
    backward(grad.clone(at::MemoryFormat::Contiguous), *pass);  // Which the blocks overwrite.
    return at::Tensor();
  });
}

at::Tensor ResNet::stem_forward(Pass& pass) const {
  at::Tensor x = pass.images;
  for (size_t i = 0; i < stem_.size(); ++i) x = stem_[i].forward(x, pass.statistics, {}, pass.stem.at(i));
  if (is_modified_) return average_pool(x, 2);
  auto [pooled, maxima] =
      at::max_pool2d_with_indices(ops::channels_first(x), kPoolSide, kPoolStride, kPoolPadding, kPoolDilation);
  pass.maxima = maxima;
  return ops::channels_last(pooled);
}

void ResNet::stem_backward(const at::Tensor& grad, Pass& pass) const {
  const at::Tensor& y = pass.stem.at(stem_.size() - 1).y;
  at::Tensor dy = is_modified_ ? average_pool_backward(grad, y, 2)
                               : ops::channels_last(at::max_pool2d_with_indices_backward(
                                     ops::channels_first(grad), ops::channels_first(y), kPoolSide, kPoolStride,
                                     kPoolPadding, kPoolDilation, /*ceil_mode=*/false, pass.maxima));
  for (size_t i = stem_.size() - 1; i > 0; --i) dy = stem_[i].backward(dy, pass.stem.at(i - 1).y, pass.stem.at(i));
  stem_[0].conv.backward_to_weight(stem_[0].norm.backward(dy, pass.stem[0]), pass.images);
}

void ResNet::backward(at::Tensor grad, Pass& pass) const {
  for (; !pass.blocks.empty(); pass.blocks.pop_back()) {
    const ResNetBlock& block = blocks_[pass.blocks.size() - 1];
    ResNetBlock::Saved& saved = pass.blocks.back();
    if (pass.recompute) block.forward(saved.x, pass.statistics, {}, saved);  // The saved norms hold the path scales.
    grad = block.backward(grad, saved);
  }
  if (pass.recompute) stem_forward(pass);
  stem_backward(grad, pass);
}

}  // namespace diptych
