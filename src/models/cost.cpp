#include "models/cost.h"

#include "models/clip.h"

namespace diptych {
namespace {

// All of these count multiply-adds.
int64_t stack_products(const TransformerConfig& config, int64_t tokens) {
  return config.layers * tokens * config.width * (4 * config.width + 2 * config.mlp_width + 2 * tokens);
}

int64_t attention_products(int64_t queries, int64_t keys, int64_t width, int64_t key_width) {
  return 2 * width * (queries * width + keys * key_width + queries * keys);
}

int64_t trunk_products(const VisionConfig& config, int64_t tokens) {
  return config.patches() * 3 * config.patch_size * config.patch_size * config.transformer.width +
         stack_products(config.transformer, tokens);
}

int64_t image_products(const VitTowerConfig& config, int64_t embed_dim) {
  const int64_t tokens = config.patches() + 1, width = config.transformer.width;
  if (config.pooler_queries == 0) return trunk_products(config, tokens) + width * embed_dim;
  return trunk_products(config, tokens) + attention_products(config.pooler_queries, tokens, embed_dim, width) +
         embed_dim * embed_dim;
}

int64_t image_products(const SiglipTowerConfig& config, int64_t embed_dim) {
  return trunk_products(config, config.patches()) + attention_products(1, config.patches(), embed_dim, embed_dim) +
         2 * embed_dim * config.transformer.mlp_width;
}

int64_t image_products(const ResNetTowerConfig& config, int64_t embed_dim) {
  const auto pixels = [&](int64_t stride) {
    return ((config.image_size.width + 1) / stride) * ((config.image_size.height + 1) / stride);
  };
  int64_t inputs = config.trunk.width;
  int64_t products = pixels(2) * 9 * (inputs / 2) * (3 + inputs / 2 + inputs);
  for (int64_t stage = 0; stage < std::ssize(config.trunk.layers); ++stage) {
    const int64_t width = config.trunk.width << stage, after = pixels(4 << stage);
    for (int64_t i = 0; i < config.trunk.layers.at(stage); ++i) {
      const int64_t before = stage > 0 && i == 0 ? pixels(2 << stage) : after;
      products += before * width * (inputs + 9 * width) + after * 4 * width * (width + (i == 0 ? inputs : 0));
      inputs = 4 * width;
    }
  }
  const int64_t tokens = pixels(32) + 1;
  return products + tokens * inputs * (3 * inputs + 2 * tokens + embed_dim);
}

int64_t text_products(const ClipConfig& config) {
  const TextConfig& text = config.text;
  int64_t products = stack_products(text.transformer, text.positions());
  if (text.projection != TextProjection::kNone) products += text.transformer.width * config.embed_dim;
  if (!config.decoder) return products;
  const TransformerConfig& decoder = *config.decoder;
  const auto& vit = std::get<VitTowerConfig>(config.image);
  const int64_t tokens = text.context_length - 1,
                seen = vit.pooler_queries > 0 ? vit.pooler_queries - 1 : vit.patches();
  const int64_t across =
      attention_products(tokens, seen, decoder.width, decoder.width) + 2 * tokens * decoder.width * decoder.mlp_width;
  return products + stack_products(decoder, tokens) + decoder.layers * across +
         tokens * decoder.width * text.vocab_size;
}

}  // namespace

ModelCost cost_of(const ModelDescription& description) {
  ModelCost cost;
  const Clip declared(description, Runtime());
  for (const auto& parameter : declared.parameters().all()) {
    const bool is_visual = Clip::part_of(parameter->name()) == Clip::Part::kImageTower;
    (is_visual ? cost.image_parameters : cost.text_parameters) += parameter->size();
  }
  const ClipConfig& config = description.config;
  const auto of_images = [&](const auto& tower) { return image_products(tower, config.embed_dim); };
  cost.image_operations = 2.0 * static_cast<double>(std::visit(of_images, config.image));
  cost.text_operations = 2.0 * static_cast<double>(text_products(config));
  return cost;
}

}  // namespace diptych
