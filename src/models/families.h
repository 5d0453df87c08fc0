#pragma once

#include <span>

#include "models/architecture.h"
#include "models/fields.h"

namespace diptych {

inline constexpr std::array kImageNetMean{0.485, 0.456, 0.406}, kImageNetStd{0.229, 0.224, 0.225};

// One of timm's models without its head.
struct TimmModel {
  Architecture::Pointer encoder;
  PreprocessConfig preprocess;
};

// The keys of open_clip's config that reach into its `vision_cfg`.
struct TowerOptions {
  int64_t embed_dim = 0;
  bool quick_gelu = false;
};

// How the rest of diptych finds a family of image encoders. All but `from_timm` may be null.
struct Family {
  // One of timm's names, changed by the `arguments` that it takes and by timm's `global_pool`, which may be empty.
  // Empty for a name of another family.
  std::optional<TimmModel> (*from_timm)(const std::string& name, Fields& arguments, const std::string& pool);

  // One of open_clip's own towers. Null, with no key taken, for a `vision_cfg` of another family.
  Architecture::Pointer (*from_open_clip)(Fields& vision_cfg, const TowerOptions& options) = nullptr;

  // If `weights` are this family's as another library names them, these give them open_clip's names, or timm's.
  void (*to_open_clip_names)(StateDict& weights) = nullptr;
  void (*to_timm_names)(StateDict& weights) = nullptr;
};

std::span<const Family* const> families();

// See Family. These ask each in turn.
std::optional<TimmModel> timm_model(const std::string& name, Fields& arguments, const std::string& pool);
std::optional<TimmModel> timm_model(const std::string& name);

// open_clip's TimmModel, which makes an image tower of any of timm's models. The projection is that model's own head,
// or one that is added. Null unless `vision_cfg` has a `timm_model_name`, which may end in the tag of some weights.
Architecture::Pointer timm_tower(Fields& vision_cfg, int64_t embed_dim);

// The image tower of open_clip's `vision_cfg`, which may wrap one of timm's models. It leaves the image's size, and
// what training drops, to the caller.
Architecture::Pointer image_tower(Fields& vision_cfg, const TowerOptions& options);

// Fails unless the encoder can take images of that size.
void check_image_size(const Architecture& encoder, Size size);

}  // namespace diptych
