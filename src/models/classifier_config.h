#pragma once

#include <variant>

#include "data/classes.h"
#include "models/config.h"
#include "models/resnet_config.h"

namespace diptych {

struct VitConfig {
  VisionConfig vision;
  int64_t pre_logits = 0;  // The width of a tanh layer before the head; 0 for none.
  bool operator==(const VitConfig&) const = default;
};

struct ClassifierConfig {
  std::variant<VitConfig, ResNetConfig> trunk;
  Classes classes;  // None for a model without a head.
  PreprocessConfig preprocess;
};

// The config of one of timm's names, such as vit_base_patch16_224 or resnet50, with no head. Empty for any other.
std::optional<ClassifierConfig> named_classifier(const std::string& name);

// Whether this is the `config.json` of a timm model or of a Hugging Face ViT.
bool describes_classifier(const Json& config);

// Reads either. `preprocessor_config` is that of the latter, or null.
ClassifierConfig parse_classifier_config(const Json& config, const Json& preprocessor_config);

// In the form of timm's `config.json`.
Json classifier_json(const ClassifierConfig& config);

}  // namespace diptych
