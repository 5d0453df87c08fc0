#include "models/image_tower.h"

#include <ATen/ops/cat.h>

#include <cmath>

#include "ops/to_patches.h"

namespace diptych {
namespace {

Init like_embedding(const VisionConfig& config) { return Init::normal(1 / std::sqrt(config.transformer.width)); }

// open_clip leaves this tower's matrices as PyTorch makes them: Xavier for `in_proj`, and by fan-in elsewhere.
Init by_fan_in(int64_t inputs) { return Init::uniform(1 / std::sqrt(inputs)); }

BlockInit block_init(const TransformerConfig& config) {
  return {.in_proj = Init::uniform(std::sqrt(6.0 / static_cast<double>(4 * config.width))),
          .out_proj = by_fan_in(config.width),
          .fc = by_fan_in(config.width),
          .proj = by_fan_in(config.mlp_width)};
}

LayerNorm make_norm(const Scope& scope, const VisionConfig& config) {
  return {scope, config.transformer.width, config.transformer.norm_eps};
}

}  // namespace

ImageTower::ImageTower(const Scope& scope, const VisionConfig& config, const PreprocessConfig& preprocess,
                       int64_t embed_dim)
    : config_(config),
      preprocess_(preprocess),
      compute_type_(scope.runtime().compute_type()),
      tokens_(1 + config.patches()),
      class_embedding_(scope.declare("class_embedding", {config.transformer.width}, like_embedding(config))),
      positional_embedding_(
          scope.declare("positional_embedding", {tokens_, config.transformer.width}, like_embedding(config))),
      proj_(scope.declare("proj", {config.transformer.width, embed_dim}, like_embedding(config))),
      conv1_(scope.declare("conv1.weight", {config.transformer.width, 3, config.patch_size, config.patch_size},
                           by_fan_in(3 * config.patch_size * config.patch_size)),
             nullptr, Rounding::kNever),  // The faint texture of a bright patch would drown in the rounding.
      ln_pre_(config.has_ln_pre ? std::optional(make_norm(scope / "ln_pre", config)) : std::nullopt),
      transformer_(scope / "transformer", config.transformer, block_init(config.transformer)),
      ln_post_(make_norm(scope / "ln_post", config)) {}

at::Tensor ImageTower::operator()(const at::Tensor& pixels) const {
  const int64_t images = pixels.size(0);
  Sequences sequences{.keep = config_.average_pool ? Keep::kAll : Keep::kFirst};
  for (int64_t i = 0; i <= images; ++i) sequences.offsets.push_back(i * tokens_);
  at::Tensor x = embed(pixels);
  if (ln_pre_) x = (*ln_pre_)(x);
  x = transformer_(x, sequences);
  x = config_.norm_after_pool ? ln_post_(pool(x, images)) : pool(ln_post_(x), images);
  return x.mm(proj_->tracked());
}

// [images * tokens, width]
at::Tensor ImageTower::embed(const at::Tensor& pixels) const {
  const int64_t images = pixels.size(0);
  const at::Tensor patches =
      conv1_(ops::to_patches(pixels, config_.patch_size, preprocess_.mean, preprocess_.std, compute_type_));
  const at::Tensor tokens = at::cat(
      {class_embedding_->tracked().expand({images, 1, -1}), patches.to(at::kFloat).view({images, tokens_ - 1, -1})}, 1);
  return tokens.add(positional_embedding_->tracked()).flatten(0, 1);
}

at::Tensor ImageTower::pool(const at::Tensor& x, int64_t images) const {
  return config_.average_pool ? x.view({images, tokens_, -1}).slice(1, 1).mean(1) : x;
}

}  // namespace diptych
