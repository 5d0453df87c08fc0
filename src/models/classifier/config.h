#pragma once

#include "data/classes.h"
#include "models/architecture.h"

namespace diptych {

struct ClassifierConfig {
  Architecture::Pointer encoder;
  Classes classes;  // None for a model without a head.
  PreprocessConfig preprocess;

  Outline outline() const { return encoder->outline(preprocess.size); }
  std::string head_prefix() const { return encoder->head(classes.count).name + "."; }
};

// The config of one of timm's names, such as vit_base_patch16_224 or resnet50, with no head. Empty for any other.
std::optional<ClassifierConfig> named_classifier(const std::string& name);

// From timm's `config.json`, and back.
ClassifierConfig parse_timm_config(const Json& json);
Json classifier_json(const ClassifierConfig& config);

}  // namespace diptych
