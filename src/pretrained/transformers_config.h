#pragma once

#include "models/classifier/config.h"

// The settings of a Hugging Face CLIPModel or SiglipModel in open_clip's terms, and those of its ViT in timm's.
namespace diptych {

// Fails on a key that makes Transformers run something other than the plain model.
void check_transformers_config(const Json& config);

// A saved config leaves out what equals the `defaults`. Where an old one has `<key>_dict`, only that counts.
Json tower_settings(const Json& config, const std::string& key, const Json& defaults);

// The `model_cfg`, and the `preprocess_cfg` for a model without a processor.
std::pair<Json, Json> open_clip_config_from_transformers(const Json& config);

// Whether this is the `config.json` of a timm model or of a Hugging Face ViT or DINOv2.
bool describes_classifier(const Json& config);
bool is_dinov2(const Json& config);

// Reads either. `preprocessor_config` is that of the latter, or null.
ClassifierConfig parse_classifier_config(const Json& config, const Json& preprocessor_config);

// The settings of one of Transformers' image processors as open_clip's `preprocess_cfg`, over the defaults of its
// class. `config` is the model's, and says which class that is if the settings do not. A setting that changes the
// pixels and cannot be followed fails by name. A ViT may be cropped from a larger size, and gets timm's `crop_pct`.
Json preprocess_cfg_from_transformers(const Json& processor, const Json& config);

// The `image_size` that has as many patches as a NaFlex model's processor allows.
Json naflex_size(const Json& processor, const Json& config);

}  // namespace diptych
