#include "pretrained/catalogue.h"

#include "base/error.h"
#include "base/resources.h"
#include "base/suggest.h"

namespace diptych {
namespace {

const Json& catalogue() {
  static const Json models = parse_json(resource("models.json"));
  return models;
}

std::string canonical(const std::string& name) { return replace_all(name, "/", "-"); }

Json tag_table(const std::string& model) {
  return catalogue().value(canonical(model), Json::object()).value("tags", Json::object());
}

}  // namespace

std::vector<std::string> catalogue_names() {
  std::vector<std::string> built;
  for (const auto& entry : catalogue().items()) {
    if (entry.value().contains("model_cfg")) built.push_back(entry.key());
  }
  return built;
}

Json catalogue_config(const std::string& name) {
  const auto found = catalogue().find(canonical(name));
  if (found == catalogue().end()) {
    fail_usage("unknown model '", name, "'.", did_you_mean(name, catalogue_names()),
               " Give a config .json, local-dir:PATH, hf-hub:REPO, a classifier such as vit_base_patch16_224 or "
               "resnet50, or one of ",
               join(catalogue_names()));
  }
  if (found->contains("needs")) {
    fail_usage("the model ", name, " has ", found->at("needs").get<std::string>(),
               ", which is not built yet. `diptych models` lists those that are.");
  }
  return found->at("model_cfg");
}

std::optional<PretrainedTag> find_tag(const std::string& model, const std::string& tag) {
  const Json entry = tag_table(model).value(replace_all(ascii_lower(tag), "-", "_"), Json());
  if (entry.is_null()) return std::nullopt;
  return PretrainedTag{.repo = entry.at("repo").get<std::string>(),
                       .quick_gelu = entry.value("quick_gelu", false),
                       .preprocess_cfg = entry.value("preprocess_cfg", Json::object())};
}

std::vector<std::string> tags_of(const std::string& model) {
  const Json table = tag_table(model);
  std::vector<std::string> tags;
  for (const auto& entry : table.items()) tags.push_back(entry.key());
  return tags;
}

}  // namespace diptych
