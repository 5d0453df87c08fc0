#include "models/vit.h"

#include <cmath>

namespace diptych {
namespace {

constexpr double kDeviation = 0.02;

// timm leaves the convolution as PyTorch makes it. Xavier's matrices go with He's rule, by fan-out.
Linear declare_patches(const Scope& scope, const VisionConfig& config, WeightInit init) {
  const int64_t width = config.transformer.width;
  const int64_t side = config.patch_size;
  const Init by_fan_in = Init::by_fan_in(3 * side * side);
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

BlockInit timm_block_init(const TransformerConfig& config, WeightInit init) {
  const Init square = vit_matrix_init(init, config.width, config.width);  // q, k and v are a square each.
  const Init mlp = vit_matrix_init(init, config.width, config.mlp_width);
  return {.in_proj = square, .out_proj = square, .fc = mlp, .proj = mlp, .zero_mlp_biases = true, .names = kTimmNames};
}

PatchEmbedding declare_timm_embedding(const Scope& scope, const VisionConfig& config,
                                      const PreprocessConfig& preprocess, WeightInit init, Parameter* class_token) {
  const int64_t tokens = config.patches() + (class_token != nullptr ? 1 : 0);
  Parameter* positions = scope.declare("pos_embed", {1, tokens, config.transformer.width}, Init::normal(kDeviation));
  return {declare_patches(scope / "patch_embed.proj", config, init),
          class_token,
          positions,
          config.patch_size,
          preprocess,
          scope.runtime().compute_type()};
}

Vit::Vit(const Scope& scope, const VitConfig& config, const PreprocessConfig& preprocess, WeightInit init)
    : config_(config),
      embed_(declare_timm_embedding(scope, config.vision, preprocess, init,
                                    scope.declare("cls_token", {1, 1, config.vision.transformer.width},
                                                  init == WeightInit::kTimm ? Init::normal(1e-6) : Init::constant(0)))),
      norm_pre_(config.vision.has_ln_pre ? std::optional(make_norm(scope / "norm_pre", config.vision.transformer))
                                         : std::nullopt),
      transformer_(scope, config.vision.transformer, timm_block_init(config.vision.transformer, init)),
      norm_(make_norm(scope / (config.vision.norm_after_pool ? "fc_norm" : "norm"), config.vision.transformer)) {
  for (Parameter* table : {embed_.class_token, embed_.positions}) table->exempt_from_timm_decay();
  const int64_t width = config.vision.transformer.width;
  if (config.pre_logits == 0) return;
  pre_logits_.emplace(scope / "pre_logits.fc", width, config.pre_logits,
                      vit_matrix_init(init, width, config.pre_logits));
}

at::Tensor Vit::operator()(const at::Tensor& pixels, const Dropout& dropout) const {
  const VisionConfig& vision = config_.vision;
  at::Tensor x = on_rows(embed_(pixels), dropout);
  if (norm_pre_) x = on_rows(x, *norm_pre_);
  x = pool(through(transformer_, x, vision.average_pool ? Keep::kAll : Keep::kFirst, dropout), vision, norm_)
          .embeddings;
  return pre_logits_ ? (*pre_logits_)(x).tanh() : x;
}

}  // namespace diptych
