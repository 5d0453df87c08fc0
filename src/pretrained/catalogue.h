#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "base/json.h"

// open_clip's built-in models and their pretrained tags, from resources/models.json.
namespace diptych {

// The models that are built.
std::vector<std::string> catalogue_names();

// Fails if `name` is unknown, or is a model that is not built yet. A `/` in it counts as `-`.
Json catalogue_config(const std::string& name);

struct PretrainedTag {
  std::string repo;
  bool quick_gelu;
  Json preprocess_cfg;
};

std::optional<PretrainedTag> find_tag(const std::string& model, const std::string& tag);
std::vector<std::string> tags_of(const std::string& model);

}  // namespace diptych
