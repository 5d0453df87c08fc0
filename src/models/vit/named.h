#pragma once

#include "models/vit/config.h"

namespace diptych {

constexpr double kTimmNormEps = 1e-6;

struct NamedVit {
  VitConfig config;
  PreprocessConfig preprocess;
};

// What timm builds under a name such as vit_base_patch16_224 or vit_base_patch16_siglip_224, if it has one.
std::optional<NamedVit> named_vit(const std::string& name);

}  // namespace diptych
