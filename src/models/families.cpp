#include "models/families.h"

#include "models/convnext/convnext.h"
#include "models/eva/config.h"
#include "models/fastvit/config.h"
#include "models/naflex/naflex.h"
#include "models/resnet/config.h"
#include "models/vit/config.h"

namespace diptych {

// The ViT is last, since it takes any `vision_cfg` that is left.
std::span<const Family* const> families() {
  static constexpr std::array kFamilies{
      &kConvNextFamily, &kEvaFamily, &kFastVitFamily, &kNaFlexFamily, &kResNetFamily, &kVitFamily,
  };
  return kFamilies;
}

std::optional<TimmModel> timm_model(const std::string& name, Fields& arguments, const std::string& pool) {
  for (const Family* family : families()) {
    if (std::optional<TimmModel> model = family->from_timm(name, arguments, pool)) return model;
  }
  return std::nullopt;
}

std::optional<TimmModel> timm_model(const std::string& name) {
  Fields none(Json::object(), "");
  return timm_model(name, none, "");
}

Architecture::Pointer image_tower(Fields& vision_cfg, const TowerOptions& options) {
  Architecture::Pointer tower = timm_tower(vision_cfg, options.embed_dim);
  for (const Family* family : families()) {
    if (!tower && family->from_open_clip != nullptr) tower = family->from_open_clip(vision_cfg, options);
  }
  vision_cfg.ignore({"output_tokens", "attn_pooler_queries", "attn_pooler_heads", "timm_model_pretrained", "timm_pool",
                     "timm_proj", "timm_proj_bias", "timm_drop", "timm_drop_path"});
  return tower;
}

void check_image_size(const Architecture& encoder, Size size) {
  const Outline outline = encoder.outline(size);
  if (std::min(size.width, size.height) < outline.least_side)
    fail("this model needs images of ", outline.least_side, " pixels or more");
  if (outline.positions.empty() || outline.patches() > 0) return;
  fail(outline.transformer ? "patch_size is larger than the image" : "a ResNet needs images of 32 pixels or more");
}

}  // namespace diptych
