#include "models/locking.h"

#include <algorithm>

#include "models/clip.h"

namespace diptych {
namespace {

// Counted from the end, where the projection is 0. CoCa's pooling lies between the last block and its norm.
int64_t group_of(const std::string& name, int64_t layers) {
  const std::vector<std::string_view> parts = split(name, ".");
  const auto has = [&](std::string_view part) { return std::ranges::count(parts, part) > 0; };
  if (has("text_projection") || name == "visual.proj" || name.starts_with("visual.trunk.attn_pool.")) return 0;
  if (has("attn_pool") || has("ln_post") || has("ln_final") || has("norm")) return 1;
  for (const std::string_view part : parts) {
    if (const std::optional<int64_t> block = parse_int(part)) return layers - *block;
  }
  return layers + 1;
}

int64_t image_layers(const ClipConfig& config) {
  if (const auto* vit = std::get_if<VitTowerConfig>(&config.image)) return vit->transformer.layers;
  return std::get<SiglipTowerConfig>(config.image).transformer.layers;
}

}  // namespace

void lock_towers(Clip& model, const Locks& locks) {
  const ClipConfig& config = model.config();
  if (locks.image > 0 && config.has_batch_norm())
    fail_usage("--lock-image-unlocked-groups is for ViTs: a ResNet is locked whole, as in open_clip");
  const int64_t first_text_group = config.text.projection == TextProjection::kNone ? 1 : 0;
  for (const auto& parameter : model.parameters().all()) {
    const std::string& name = parameter->name();
    const Clip::Part part = Clip::part_of(name);
    if (part == Clip::Part::kImageTower && locks.image) {
      if (locks.image == 0 || group_of(name, image_layers(config)) >= *locks.image) parameter->lock();
    } else if (part == Clip::Part::kTextTower && locks.text) {
      if (group_of(name, config.text.transformer.layers) - first_text_group >= *locks.text) parameter->lock();
    }
  }
}

}  // namespace diptych
