#include "models/cost.h"

#include "models/clip.h"

namespace diptych {
namespace {

int64_t tower_products(const TransformerConfig& config, int64_t tokens, int64_t embed_dim) {
  const int64_t per_token = config.width * (4 * config.width + 2 * config.mlp_width + 2 * tokens);
  return config.layers * tokens * per_token + config.width * embed_dim;
}

}  // namespace

ModelCost cost_of(const ModelDescription& description) {
  ModelCost cost;
  Clip declared(description, Runtime());
  for (const auto& parameter : declared.parameters().all()) {
    (Clip::is_visual(*parameter) ? cost.image_parameters : cost.text_parameters) += parameter->size();
  }
  const auto& [embed_dim, vision, text, logit_scale] = description.config;
  const int64_t patch_products = 3 * vision.patch_size * vision.patch_size * vision.transformer.width;
  cost.image_operations =
      2.0 * static_cast<double>(vision.patches() * patch_products +
                                tower_products(vision.transformer, vision.patches() + 1, embed_dim));
  cost.text_operations = 2.0 * static_cast<double>(tower_products(text.transformer, text.context_length, embed_dim));
  return cost;
}

}  // namespace diptych
