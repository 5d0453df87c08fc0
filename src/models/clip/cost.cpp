#include "models/clip/cost.h"

#include "models/clip/clip.h"

namespace diptych {

ModelCost cost_of(const ModelDescription& description) {
  const auto count = [](const Module& module) {
    int64_t total = 0;
    for (const Parameter* parameter : module.parameters()) total += parameter->size();
    return total;
  };
  const Clip model(description, Runtime());
  const ClipConfig& config = description.config;
  const Outline image = config.image_outline();
  int64_t text = config.text.multiply_adds(config.embed_dim);
  if (config.decoder) text += TextDecoder::multiply_adds(*config.decoder, config.text, image.tokens);
  return {.image_parameters = count(model.image_encoder()),
          .text_parameters = count(model) - count(model.image_encoder()),
          .image_operations = 2 * static_cast<double>(image.multiply_adds),
          .text_operations = 2 * static_cast<double>(text)};
}

}  // namespace diptych
