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

}  // namespace

LayerNorm make_norm(const Scope& scope, const TransformerConfig& config) {
  return {scope, config.width, config.norm_eps};
}

at::Tensor image_tokens(const at::Tensor& patches, int64_t images, Parameter& class_token, Parameter& positions) {
  const at::Tensor tokens = at::cat(
      {class_token.tracked().expand({images, 1, -1}), patches.to(at::kFloat).view({images, -1, patches.size(1)})}, 1);
  return tokens.add(positions.tracked()).flatten(0, 1);
}

at::Tensor pooled(const Transformer& transformer, const at::Tensor& tokens, const VisionConfig& config,
                  const LayerNorm& norm, const Dropout& dropout) {
  const int64_t length = 1 + config.patches();
  const int64_t images = tokens.size(0) / length;
  Sequences sequences{.keep = config.average_pool ? Keep::kAll : Keep::kFirst};
  for (int64_t i = 0; i <= images; ++i) sequences.offsets.push_back(i * length);
  const at::Tensor kept = transformer(tokens, sequences, dropout);
  const auto pool = [&](const at::Tensor& x) {
    return config.average_pool ? x.view({images, length, -1}).slice(1, 1).mean(1) : x;
  };
  return config.norm_after_pool ? norm(pool(kept)) : pool(norm(kept));
}

ImageTower::ImageTower(const Scope& scope, const VisionConfig& config, const PreprocessConfig& preprocess,
                       int64_t embed_dim)
    : config_(config),
      preprocess_(preprocess),
      compute_type_(scope.runtime().compute_type()),
      class_embedding_(scope.declare("class_embedding", {config.transformer.width}, like_embedding(config))),
      positional_embedding_(scope.declare("positional_embedding", {1 + config.patches(), config.transformer.width},
                                          like_embedding(config))),
      proj_(scope.declare("proj", {config.transformer.width, embed_dim}, like_embedding(config))),
      conv1_(scope.declare("conv1.weight", {config.transformer.width, 3, config.patch_size, config.patch_size},
                           by_fan_in(3 * config.patch_size * config.patch_size)),
             nullptr, Rounding::kNever),  // The faint texture of a bright patch would drown in the rounding.
      ln_pre_(config.has_ln_pre ? std::optional(make_norm(scope / "ln_pre", config.transformer)) : std::nullopt),
      transformer_(scope / "transformer", config.transformer, block_init(config.transformer)),
      ln_post_(make_norm(scope / "ln_post", config.transformer)) {}

at::Tensor ImageTower::operator()(const at::Tensor& pixels) const {
  const at::Tensor patches =
      ops::to_patches(pixels, config_.patch_size, preprocess_.mean, preprocess_.std, compute_type_);
  at::Tensor x = image_tokens(conv1_(patches), pixels.size(0), *class_embedding_, *positional_embedding_);
  if (ln_pre_) x = (*ln_pre_)(x);
  return pooled(transformer_, x, config_, ln_post_).mm(proj_->tracked());
}

}  // namespace diptych
