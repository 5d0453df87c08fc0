#include "models/repository.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "models/classifier_config.h"
#include "models/transformers_config.h"

namespace diptych {
namespace {

constexpr std::array kConfigNames{"open_clip_config.json", "config.json"};

// In open_clip's order of preference.
constexpr std::array kWeightNames{"open_clip_model.safetensors", "open_clip_pytorch_model.safetensors",
                                  "open_clip_pytorch_model.bin", "open_clip_pytorch_model.pth",
                                  "model.safetensors",           "model.safetensors.index.json",
                                  "pytorch_model.bin",           "pytorch_model.bin.index.json",
                                  "pytorch_model.pth",           "model.pth"};

// The files that a large Transformers model is divided into.
std::set<std::string> parts_in_index(const fs::path& path) {
  const Json index = read_json(path);
  return in_context(path.string(), [&] {
    std::set<std::string> parts;
    for (const Json& part : index.at("weight_map")) {
      const std::string& name = *parts.insert(part.get<std::string>()).first;
      if (name.find('/') != std::string::npos || name.starts_with('.')) fail("'", name, "' is not a plain file name");
    }
    return parts;
  });
}

std::vector<fs::path> files_with_weight_endings(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path ending = entry.path().extension();
    if (ending == ".safetensors" || ending == ".bin" || ending == ".pth" || ending == ".pt") files.push_back(entry);
  }
  return files;
}

}  // namespace

Json read_json(const fs::path& path) {
  const std::string text = read_file(path);
  return in_context(path.string(), [&] { return parse_json(text); });
}

StoredConfig read_config_file(const fs::path& path) {
  const Json json = read_json(path);
  return in_context(path.string(), [&]() -> StoredConfig {
    if (describes_classifier(json)) fail(kIsClassifier);
    if (json.contains("model_type") && json.at("model_type") == "siglip")
      return {model_cfg_from_siglip(json), preprocess_cfg_from_transformers(siglip_processor_defaults())};
    if (json.contains("model_type")) return {.model_cfg = model_cfg_from_transformers(json)};
    if (!json.contains("model_cfg")) return {.model_cfg = json};
    return {.model_cfg = json.at("model_cfg"), .preprocess_cfg = json.value("preprocess_cfg", Json::object())};
  });
}

Repository::Repository(const fs::path& folder) : name_(folder.string()) {
  if (!fs::is_directory(folder)) fail("cannot find the model folder ", name_);
}

Repository::Repository(const std::string& hub_id, const fs::path& cache_dir)
    : name_(hub_id), hub_(std::in_place, hub_id, cache_dir) {}

StoredConfig Repository::config() {
  if (const auto path = find(kConfigNames[0])) return read_config_file(*path);
  const auto path = find(kConfigNames[1]);
  if (!path) fail_missing(join(kConfigNames, " or "));
  StoredConfig config = read_config_file(*path);
  if (const auto processor = find("preprocessor_config.json")) {
    Json json = config.preprocess_cfg.empty() ? Json::object() : siglip_processor_defaults();
    json.merge_patch(read_json(*processor));
    config.preprocess_cfg = in_context(processor->string(), [&] { return preprocess_cfg_from_transformers(json); });
  }
  return config;
}

std::optional<ClassifierConfig> Repository::classifier_config() {
  const std::optional<fs::path> path = find(kConfigNames[0]) ? std::nullopt : find(kConfigNames[1]);
  const Json config = path ? read_json(*path) : Json();
  if (!describes_classifier(config)) return std::nullopt;
  const auto processor = config.contains("model_type") ? find("preprocessor_config.json") : std::nullopt;
  return in_context(name_, [&] { return parse_classifier_config(config, processor ? read_json(*processor) : Json()); });
}

TokenizerFiles Repository::tokenizer_files() {
  const std::optional<fs::path> path = find(SentencePieces::kSettingsFile);
  if (!path) fail_missing(SentencePieces::kSettingsFile);
  const std::string settings = read_file(*path);
  const std::vector<std::string> names = in_context(name_, [&] { return SentencePieces::vocabulary_files(settings); });
  for (const std::string& name : names) {
    if (const auto found = find(name)) return {{SentencePieces::kSettingsFile, settings}, {name, read_file(*found)}};
  }
  fail_missing(join(names, " or "));
}

std::vector<fs::path> Repository::weight_files() {
  for (const std::string name : kWeightNames) {
    const std::optional<fs::path> path = find(name);
    if (!path) continue;
    if (!name.ends_with(".json")) return {*path};
    std::vector<fs::path> files;
    for (const std::string& part : parts_in_index(*path)) {
      const std::optional<fs::path> file = find(part);
      if (!file) fail_missing(part);
      files.push_back(*file);
    }
    return files;
  }
  std::vector<fs::path> others = hub_ ? std::vector<fs::path>() : files_with_weight_endings(name_);
  if (others.size() > 1) fail(name_, " holds several weight files. Choose one with --pretrained.");
  if (others.empty()) fail_missing(concat("weights, such as ", kWeightNames[0], ","));
  return others;
}

bool Repository::is_weight_file(const fs::path& file) {
  return std::ranges::count(kWeightNames, file.filename().string()) > 0 &&
         std::ranges::any_of(kConfigNames, [&](const char* name) { return fs::exists(file.parent_path() / name); });
}

std::optional<fs::path> Repository::find(const std::string& filename) {
  if (hub_) return hub_->fetch(filename);
  fs::path path = fs::path(name_) / filename;
  if (!fs::exists(path)) return std::nullopt;
  return path;
}

void Repository::fail_missing(const std::string& what) const {
  if (hub_ && !hub_->offline_reason().empty()) {
    fail("cannot find ", what, " for ", name_, " in the cache, and ", hub_->offline_reason());
  }
  fail("cannot find ", what, " in ", hub_ ? "the Hugging Face repository " : "", name_);
}

}  // namespace diptych
