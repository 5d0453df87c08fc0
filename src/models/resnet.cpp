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

ResNetConfig checked(const ResNetConfig& config) {
  if (config.width < 1 || std::ranges::min(config.layers) < 1) {
    fail("a ResNet needs a positive width, and at least one block in each of its four stages");
  }
  return config;
}

}  // namespace

// One forward pass, until its backward pass has run.
struct ResNet::Pass {
  at::Tensor images;
  bool recompute;
  BatchNorm::Saved stem;
  at::Tensor maxima;  // Where the pooling found them.
  std::vector<ResNetBlock::Saved> blocks;
};

ResNet::ResNet(const Scope& scope, const ResNetConfig& config, const PreprocessConfig& preprocess)
    : preprocess_(preprocess),
      compute_type_(scope.runtime().compute_type()),
      stem_(scope / "conv1", scope / "bn1", {.inputs = 3, .outputs = checked(config).width, .side = 7, .stride = 2}) {
  for (size_t stage = 0; stage < config.layers.size(); ++stage) {
    for (int64_t i = 0; i < config.layers[stage]; ++i) {
      blocks_.emplace_back(scope / concat("layer", stage + 1, ".", i), blocks_.empty() ? config.width : features(),
                           config.width << stage, stage > 0 && i == 0 ? 2 : 1, config.bottleneck);
    }
  }
}

void ResNet::sync_statistics(const Group& group) {
  stem_.norm.sync_statistics(group);
  for (ResNetBlock& block : blocks_) block.sync_statistics(group);
}

at::Tensor ResNet::operator()(const at::Tensor& pixels, const at::Tensor& path_scales) const {
  TORCH_CHECK(!path_scales.defined() || path_scales.sizes().equals({blocks(), pixels.size(0)}),
              "ResNet expects path scales of [blocks, images], and got ", path_scales.sizes());
  const at::Tensor images = ops::to_patches(pixels, 1, preprocess_.mean, preprocess_.std, compute_type_);
  const auto pass = std::make_shared<Pass>(Pass{.images = images.view(pixels.sizes()), .recompute = recompute_});
  at::Tensor x = stem_forward(*pass);
  if (recompute_ || !at::GradMode::is_enabled()) {
    pass->stem = {.norm = pass->stem.norm};
    pass->maxima.reset();
  }
  for (int64_t i = 0; i < blocks(); ++i) {
    ResNetBlock::Saved saved;
    x = blocks_[i].forward(x, path_scales.defined() ? path_scales[i] : path_scales, saved);
    if (recompute_) saved.drop_activations();
    if (at::GradMode::is_enabled()) pass->blocks.push_back(std::move(saved));
  }
  const auto spread_and_go_back = [this, pass, shape = x.sizes().vec()](const at::Tensor& grad) {
    const at::Tensor share = grad.div(shape[1] * shape[2]).to(compute_type_);
    backward(share.unsqueeze(1).unsqueeze(1).expand(shape).contiguous(), *pass);
    return at::Tensor();
  };
  return ops::with_backward(x.mean({1, 2}, /*keepdim=*/false, at::kFloat), {}, spread_and_go_back);
}

at::Tensor ResNet::stem_forward(Pass& pass) const {
  const at::Tensor x = ops::channels_first(stem_.forward(pass.images, {}, pass.stem));
  auto [pooled, maxima] = at::max_pool2d_with_indices(x, kPoolSide, kPoolStride, kPoolPadding, kPoolDilation);
  pass.maxima = maxima;
  return ops::channels_last(pooled);
}

void ResNet::stem_backward(const at::Tensor& grad, Pass& pass) const {
  const at::Tensor dy = ops::channels_last(
      at::max_pool2d_with_indices_backward(ops::channels_first(grad), ops::channels_first(pass.stem.y), kPoolSide,
                                           kPoolStride, kPoolPadding, kPoolDilation, /*ceil_mode=*/false, pass.maxima));
  stem_.conv.backward_to_weight(stem_.norm.backward(dy, pass.stem), pass.images);
}

void ResNet::backward(at::Tensor grad, Pass& pass) const {
  for (; !pass.blocks.empty(); pass.blocks.pop_back()) {
    const ResNetBlock& block = blocks_[pass.blocks.size() - 1];
    ResNetBlock::Saved& saved = pass.blocks.back();
    if (pass.recompute) block.forward(saved.x, {}, saved);  // The saved norms hold the path scales.
    grad = block.backward(grad, saved);
  }
  if (pass.recompute) stem_forward(pass);
  stem_backward(grad, pass);
}

}  // namespace diptych
