#include "pretrained/repository.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "models/clip/config.h"
#include "models/text/hub_config.h"
#include "pretrained/transformers_config.h"
#include "text/clip_tokenizer_files.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr std::array kConfigNames{"open_clip_config.json", "config.json"};
constexpr const char* kAdapterFile = "adapter_config.json";

// In open_clip's order of preference.
constexpr std::array kWeightNames{"open_clip_model.safetensors", "open_clip_pytorch_model.safetensors",
                                  "open_clip_pytorch_model.bin", "open_clip_pytorch_model.pth",
                                  "model.safetensors",           "model.safetensors.index.json",
                                  "pytorch_model.bin",           "pytorch_model.bin.index.json",
                                  "pytorch_model.pth",           "model.pth"};

Json read_json(const fs::path& path) {
  const std::string text = read_file(path);
  return in_context(path.string(), [&] { return parse_json(text); });
}

std::string plain_name(std::string name) {
  if (name.find('/') != std::string::npos || name.starts_with('.')) fail("'", name, "' is not a plain file name");
  return name;
}

// The files that a large Transformers model is divided into.
std::set<std::string> parts_in_index(const fs::path& path) {
  const Json index = read_json(path);
  return in_context(path.string(), [&] {
    std::set<std::string> parts;
    for (const Json& part : index.at("weight_map")) parts.insert(plain_name(part.get<std::string>()));
    return parts;
  });
}

std::vector<fs::path> files_with_weight_endings(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path ending = entry.path().extension();
    if (ending == ".safetensors" || ending == ".bin" || ending == ".pth" || ending == ".pt" || ending == ".ckpt")
      files.push_back(entry);
  }
  return files;
}

}  // namespace

StoredConfig read_config_file(const fs::path& path) {
  const Json json = read_json(path);
  return in_context(path.string(), [&]() -> StoredConfig {
    if (describes_classifier(json))
      return {.classifier = parse_classifier_config(json, {}), .has_any_size = is_dinov2(json)};
    if (json.contains("model_type")) {
      auto [model_cfg, preprocess_cfg] = open_clip_config_from_transformers(json);
      return {std::move(model_cfg), std::move(preprocess_cfg)};
    }
    if (!json.contains("model_cfg")) return {.model_cfg = json};
    Json model_cfg = json.at("model_cfg");
    if (json.contains(kHubConfigKey)) model_cfg["text_cfg"][kHubConfigKey] = json[kHubConfigKey];
    return {.model_cfg = model_cfg, .preprocess_cfg = json.value("preprocess_cfg", Json::object())};
  });
}

Repository::Repository(const fs::path& folder) : name_(folder.string()) {
  if (!fs::is_directory(folder)) fail("cannot find the model folder ", name_);
}

Repository::Repository(const std::string& hub_id, const fs::path& cache_dir)
    : name_(hub_id), hub_(std::in_place, hub_id, cache_dir) {}

Repository Repository::named(const std::string& name, const fs::path& cache_dir) {
  return name.starts_with('/') || fs::is_directory(name) ? Repository(name) : Repository(name, cache_dir);
}

std::optional<Repository> Repository::around_config(const fs::path& file) {
  if (file.filename() != kConfigNames[1] || !is_file(file) || !read_json(file).contains("model_type"))
    return std::nullopt;
  Repository folder(fs::absolute(file).parent_path());
  folder.ignores_open_clip_ = true;
  return folder;
}

StoredConfig Repository::config(bool with_processor) {
  const std::optional<fs::path> path = find_config();
  if (!path) fail_missing(join(kConfigNames, " or "));
  const Json json = read_json(*path);
  if (!json.contains("model_type")) return read_config_file(*path);
  const std::optional<Processor> processor = with_processor ? find_processor() : std::nullopt;
  if (processor && describes_classifier(json))
    return {.classifier = in_context(name_, [&] { return parse_classifier_config(json, processor->settings); }),
            .has_any_size = is_dinov2(json)};
  StoredConfig config = read_config_file(*path);
  transformers_config_ = json;
  if (!processor) return config;
  in_context(processor->file, [&] {
    config.preprocess_cfg = preprocess_cfg_from_transformers(processor->settings, json);
    if (json["model_type"] == "siglip2")
      config.model_cfg["vision_cfg"]["image_size"] = naflex_size(processor->settings, json);
  });
  return config;
}

Json Repository::transformers_config() {
  const std::optional<fs::path> path = find(kConfigNames[1]);
  if (!path) fail_missing(kConfigNames[1]);
  return read_json(*path);
}

std::optional<fs::path> Repository::find_config() {
  if (auto path = ignores_open_clip_ ? std::nullopt : find(kConfigNames[0])) return path;
  enter_wrapped_model();
  if (find(kAdapterFile)) {
    fail(name_, " has ", kAdapterFile,
         ", and adapters are not applied. Merge it into the model with PEFT's merge_and_unload, and save that.");
  }
  return find(kConfigNames[1]);
}

// sentence-transformers lists the modules that it runs in turn. The first is the model, and may have a folder.
bool Repository::enter_wrapped_model() {
  const std::optional<fs::path> list = std::exchange(has_entered_, true) ? std::nullopt : find("modules.json");
  if (!list) return false;
  if (const std::optional<fs::path> path = find("config_sentence_transformers.json")) {
    const Json settings = read_json(*path);
    for (const char* key : {"default_prompt_name", "truncate_dim"}) {
      if (!settings.value(key, Json()).is_null()) fail(path->string(), ": ", key, " is not supported");
    }
  }
  const Json modules = read_json(*list);
  in_context(list->string(), [&] {
    for (size_t i = 0; i < modules.size(); ++i) {
      const auto type = modules.at(i).at("type").get<std::string>();
      const bool is_known =
          i == 0 ? type.ends_with(".CLIPModel") || type.ends_with(".Transformer") : type.ends_with(".Normalize");
      if (!is_known || !type.starts_with("sentence_transformers.")) fail("the module ", type, " is not supported");
    }
    const auto folder = modules.at(0).at("path").get<std::string>();
    if (!folder.empty()) subfolder_ = plain_name(folder) + "/";
  });
  return !subfolder_.empty();
}

// Transformers 5 writes the first file, and prefers it.
std::optional<Repository::Processor> Repository::find_processor() {
  if (const std::optional<fs::path> path = find("processor_config.json")) {
    const Json settings = read_json(*path);
    if (settings.contains("image_processor")) return Processor{path->string(), settings["image_processor"]};
  }
  const char* name = "preprocessor_config.json";
  if (const std::optional<fs::path> path = find(name)) return Processor{path->string(), read_json(*path)};
  if (hub_ && !hub_->is_known_absent(subfolder_ + name)) fail_missing(name);
  return std::nullopt;
}

void Repository::check_tokenizer(bool is_needed) {
  if (transformers_config_.is_null()) return;
  const bool is_clip = transformers_config_["model_type"] == "clip";
  // They are fetched even if they are not needed now, so that they can be checked offline.
  std::map<std::string, fs::path> files;
  bool is_known = true;
  for (const char* name : std::span(kClipTokenizerFiles).first(is_clip ? kClipTokenizerFiles.size() : 1)) {
    const std::optional<fs::path> path = find(name);
    if (path) files[name] = *path;
    is_known &= path || !hub_ || hub_->is_known_absent(subfolder_ + name);
  }
  if (!is_needed) return;
  if (files.empty() && !is_known)
    log::warning("The tokenizer of ", name_, " is not in the cache, and is taken to be CLIP's");
  // For an end token of 2, which old configs have, Transformers takes the highest id.
  const Json text = tower_settings(transformers_config_, "text_config",
                                   {{"eos_token_id", 2}, {"max_position_embeddings", is_clip ? 77 : 64}});
  in_context(concat("the tokenizer of ", name_, " cannot be followed, so only images can be embedded"), [&] {
    if (const auto settings = files.find(SavedTokenizer::kSettingsFile); settings != files.end()) {
      const Json length = read_json(settings->second).value("model_max_length", Json());
      if (length.is_number() && length < text["max_position_embeddings"])
        fail("its model_max_length is ", length.dump(), ", and the model has ", text["max_position_embeddings"].dump(),
             " positions");
    }
    if (!is_clip) return;
    check_is_clip_tokenizer(files);
    if (text["eos_token_id"] != 2 && text["eos_token_id"] != Tokenizer::kEndOfText)
      fail("config.json has eos_token_id = ", text["eos_token_id"].dump());
  });
}

// Before Transformers kept added tokens in the settings, it kept them and the special ones in two files, which win.
std::string Repository::with_older_files(const std::string& settings) {
  const Json given = in_context(name_ + ": " + SavedTokenizer::kSettingsFile, [&] { return parse_json(settings); });
  if (given.contains("added_tokens_decoder")) return settings;
  Json merged = given;
  if (const std::optional<fs::path> path = find("special_tokens_map.json")) merged.update(read_json(*path));
  if (const std::optional<fs::path> path = find("added_tokens.json")) {
    const Json ids = read_json(*path);
    for (const auto& token : ids.items())
      merged["added_tokens_decoder"][token.value().dump()] = {{"content", token.key()}};
  }
  return merged == given ? settings : merged.dump(2) + "\n";
}

// Older repositories leave the class to the model's config.
std::string Repository::with_class(const std::string& settings) {
  Json given = parse_json(settings);
  const std::optional<fs::path> path = given.contains("tokenizer_class") ? std::nullopt : find(kConfigNames[1]);
  if (!path) return settings;
  const Json model = read_json(*path), named = model.value("tokenizer_class", Json());
  given["tokenizer_class"] = named.is_string() ? named : Json(SavedTokenizer::class_for(model.value("model_type", "")));
  return given.dump(2) + "\n";
}

TokenizerFiles Repository::tokenizer_files() {
  const std::optional<fs::path> path = find(SavedTokenizer::kSettingsFile);
  const bool is_absent = !path && (!hub_ || hub_->is_known_absent(subfolder_ + SavedTokenizer::kSettingsFile));
  if (!path && (!is_absent || !find(kConfigNames[1]))) fail_missing(SavedTokenizer::kSettingsFile);
  const std::string settings = with_class(with_older_files(path ? read_file(*path) : "{}"));
  const std::vector<std::string> names = in_context(name_, [&] { return SavedTokenizer::vocabulary_files(settings); });
  for (const std::string& name : names) {
    if (const auto found = find(name)) return {{SavedTokenizer::kSettingsFile, settings}, {name, read_file(*found)}};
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
  if (enter_wrapped_model()) return weight_files();
  std::vector<fs::path> others =
      hub_ ? std::vector<fs::path>() : files_with_weight_endings(fs::path(name_) / subfolder_);
  if (others.size() > 1) fail(name_, " holds several weight files. Choose one with --pretrained.");
  if (others.empty()) fail_missing(concat("weights, such as ", kWeightNames[0], ","));
  return others;
}

bool Repository::has_config(const fs::path& folder) {
  return std::ranges::any_of(kConfigNames, [&](const char* name) { return fs::exists(folder / name); });
}

bool Repository::is_weight_file(const fs::path& file) {
  return std::ranges::count(kWeightNames, file.filename().string()) > 0 && has_config(file.parent_path());
}

std::optional<fs::path> Repository::find(const std::string& filename) {
  if (hub_) return hub_->fetch(subfolder_ + filename);
  fs::path path = fs::path(name_) / subfolder_ / filename;
  if (!fs::exists(fs::symlink_status(path))) return std::nullopt;
  if (!is_file(path)) fail(path.string(), " is not a regular file, or is a link to nothing");
  return path;
}

void Repository::fail_missing(const std::string& what) const {
  if (hub_ && !hub_->offline_reason().empty()) {
    fail("cannot find ", what, " for ", name_, " in the cache, and ", hub_->offline_reason());
  }
  fail("cannot find ", what, " in ", hub_ ? "the Hugging Face repository " : "", name_);
}

}  // namespace diptych
