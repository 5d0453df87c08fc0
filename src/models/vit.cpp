#include "models/vit.h"

#include <cmath>

#include "models/image_tower.h"
#include "ops/to_patches.h"

namespace diptych {
namespace {

constexpr double kDeviation = 0.02;

BlockInit block_init(const TransformerConfig& config, WeightInit init) {
  const Init square = vit_matrix_init(init, config.width, config.width);  // q, k and v are a square each.
  const Init mlp = vit_matrix_init(init, config.width, config.mlp_width);
  return {.in_proj = square, .out_proj = square, .fc = mlp, .proj = mlp, .zero_mlp_biases = true, .names = kTimmNames};
}

// timm leaves the convolution as PyTorch makes it. Xavier's matrices go with He's rule, by fan-out.
Linear declare_patches(const Scope& scope, const VisionConfig& config, WeightInit init) {
  const int64_t width = config.transformer.width;
  const int64_t side = config.patch_size;
  const Init by_fan_in = Init::uniform(1 / std::sqrt(3 * side * side));
  const bool is_timm = init == WeightInit::kTimm;
  Parameter* weight = scope.declare("weight", {width, 3, side, side},
                                    is_timm ? by_fan_in : Init::normal(std::sqrt(2) / std::sqrt(width * side * side)));
  Parameter* bias =
      config.has_ln_pre ? nullptr : scope.declare("bias", {width}, is_timm ? by_fan_in : Init::constant(0));
  return {weight, bias, Rounding::kNever};
}

}  // namespace

Init vit_matrix_init(WeightInit init, int64_t inputs, int64_t outputs) {
  return Init::normal(init == WeightInit::kTimm ? kDeviation : std::sqrt(2) / std::sqrt(inputs + outputs));
}

Vit::Vit(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess, WeightInit init)
    : config_(config),
      preprocess_(preprocess),
      compute_type_(scope.runtime().compute_type()),
      cls_token_(scope.declare("cls_token", {1, 1, config.vision.transformer.width},
                               init == WeightInit::kTimm ? Init::normal(1e-6) : Init::constant(0))),
      pos_embed_(scope.declare("pos_embed", {1, 1 + config.vision.patches(), config.vision.transformer.width},
                               Init::normal(kDeviation))),
      patch_embed_(declare_patches(scope / "patch_embed.proj", config.vision, init)),
      norm_pre_(config.vision.has_ln_pre ? std::optional(make_norm(scope / "norm_pre", config.vision.transformer))
                                         : std::nullopt),
      transformer_(scope, config.vision.transformer, block_init(config.vision.transformer, init)),
      norm_(make_norm(scope / (config.vision.norm_after_pool ? "fc_norm" : "norm"), config.vision.transformer)) {
  const int64_t width = config.vision.transformer.width;
  if (config.pre_logits == 0) return;
  pre_logits_.emplace(scope / "pre_logits.fc", width, config.pre_logits,
                      vit_matrix_init(init, width, config.pre_logits));
}

at::Tensor Vit::operator()(const at::Tensor& pixels, const Dropout& dropout) const {
  const VisionConfig& vision = config_.vision;
  const int64_t images = pixels.size(0);
  const at::Tensor patches =
      ops::to_patches(pixels, vision.patch_size, preprocess_.mean, preprocess_.std, compute_type_);
  at::Tensor x = dropout(image_tokens(patch_embed_(patches), images, *cls_token_, *pos_embed_));
  if (norm_pre_) x = (*norm_pre_)(x);
  x = pooled(transformer_, x, vision, norm_, dropout);
  return pre_logits_ ? (*pre_logits_)(x).tanh() : x;
}

}  // namespace diptych
