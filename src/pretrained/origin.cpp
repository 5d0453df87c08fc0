#include "pretrained/origin.h"

#include <algorithm>

#include "base/suggest.h"
#include "formats/saved_weights.h"
#include "io/outputs.h"
#include "pretrained/catalogue.h"
#include "pretrained/lora.h"
#include "pretrained/weights.h"

namespace diptych {
namespace {

constexpr std::string_view kHub = "hf-hub:", kFolder = "local-dir:";

// A name that is too long for the system is no path either.
fs::file_status status_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored);
}

// Without the prefix, it is OWNER/NAME, or one of timm's names with its tag, as in resnet50.a1_in1k.
std::optional<std::string> hub_id(const std::string& name) {
  if (name.starts_with(kHub)) return name.substr(kHub.size());
  if (name.ends_with(".json")) return std::nullopt;
  if (const size_t dot = name.find('.'); dot != std::string::npos && named_classifier(name.substr(0, dot)))
    return "timm/" + name;
  if (std::ranges::count(name, '/') != 1 || name.starts_with('/') || name.starts_with('.')) return std::nullopt;
  if (!did_you_mean(name, catalogue_names()).empty()) return std::nullopt;  // ViT-B/32, or a slip for it.
  return name;
}

Origin in_config_file(const std::string& file, bool with_processor) {
  Origin origin{.source = file, .folder = Repository::around_config(file)};
  origin.config = origin.folder ? origin.folder->config(with_processor) : read_config_file(file);
  // Any other config may lie beside a tokenizer that is not its own.
  const Json text = origin.config.model_cfg.contains("text_cfg") ? origin.config.model_cfg["text_cfg"] : Json();
  const bool names_own = text.is_object() && text.value("hf_tokenizer_name", Json()) == kOwnTokenizer;
  if (!origin.folder && (names_own || fs::path(file).filename() == "open_clip_config.json"))
    origin.folder.emplace(fs::absolute(file).parent_path());
  return origin;
}

// A name such as convnext_base is both open_clip's and timm's. The weights decide, and without any the task does.
bool means_classifier(const ModelRequest& request, const Origin& weights, bool is_for_classifier) {
  if (std::ranges::count(catalogue_names(), request.model) == 0) return true;
  if (!weights.config.empty()) return weights.config.classifier.has_value();
  if (!weights.file) return is_for_classifier;
  return !read_tensors({*weights.file}, {Verify::kAllButTensors}).contains("logit_scale");
}

Origin read_model(const ModelRequest& request, const Origin& weights, bool is_for_classifier) {
  const std::string& name = request.model;
  const bool with_processor = weights.config.empty();
  const auto in_repository = [&](const std::string& source, Repository repository) -> Origin {
    return {.source = source, .config = repository.config(with_processor), .folder = repository, .has_weights = true};
  };
  if (name.empty()) return {};
  if (name.starts_with(kFolder)) return in_repository(name, Repository(name.substr(kFolder.size())));
  if (name.ends_with(".json") && !name.starts_with(kHub)) return in_config_file(name, with_processor);
  if (name.find('/') != std::string::npos && fs::is_directory(status_of(name)))
    return in_repository(name, Repository(name));
  if (const auto id = hub_id(name)) return in_repository(concat(kHub, *id), Repository(*id, request.cache_dir));
  if (auto classifier = named_classifier(name); classifier && means_classifier(request, weights, is_for_classifier))
    return {.source = name, .config = {.classifier = std::move(classifier)}};
  return {.source = name, .config = {.model_cfg = catalogue_config(name)}};
}

Origin in_weights_file(const fs::path& file) { return {.source = file, .file = file, .has_weights = true}; }

// It has no weights if there is nothing of that name. Only a tag comes with its config.
Origin locate_weights(const ModelRequest& request) {
  const std::string& name = request.pretrained;
  Origin origin{.source = name};
  if (name.empty()) return origin;
  if (std::optional<PretrainedTag> tag = find_tag(request.model, name)) {
    origin.folder.emplace(tag->repo, request.cache_dir);
    origin.config = {catalogue_config(request.model), std::move(tag->preprocess_cfg)};
    // roberta-ViT-B-32 has QuickGELU in its config, and its tag does not say so.
    if (tag->quick_gelu) origin.config.model_cfg["quick_gelu"] = true;
  } else if (fs::is_directory(status_of(name))) {
    const fs::path step_file = fs::path(name) / kStepFile;
    if (is_file(step_file) && !Repository::has_config(name)) return in_weights_file(step_file);
    origin.folder.emplace(name);
  } else if (fs::exists(status_of(name))) {
    return in_weights_file(name);
  } else if (name.starts_with(kHub)) {
    origin.folder.emplace(name.substr(kHub.size()), request.cache_dir);
  }
  origin.has_weights = origin.folder.has_value();
  return origin;
}

[[noreturn]] void fail_to_find_weights(const ModelRequest& request) {
  const std::string& name = request.pretrained;
  const std::vector<std::string> tags = tags_of(request.model);
  const std::string of_tags =
      concat(" or tag.", did_you_mean(name, tags), " The tags of ", request.model, " are ", join(tags));
  fail("cannot find the weights '", name, "': there is no such file",
       request.model.empty() ? ", and a tag needs --model" : "", tags.empty() ? "" : of_tags);
}

// Adds what the weights, or the folder that they lie in, say of their model.
Origin with_config(Origin origin) {
  if (const std::optional<fs::path> file = origin.file; file && !origin.read_record(*file)) {
    const Value content = read_tensor_file(*file, Verify::kAllButTensors);
    origin.has_quick_gelu_module = in_context(origin.source, [&] {
      return has_module_of_class(content, "QuickGELU") || has_module_of_class(content, "QuickGELUActivation");
    });
    if (Repository::is_weight_file(*file)) {
      origin.name = fs::absolute(*file).parent_path();
      origin.folder.emplace(origin.name);
    }
  }
  if (origin.folder && origin.config.empty()) origin.config = origin.folder->config();
  return origin;
}

std::vector<fs::path> find_base(const fs::path& checkpoint, const LoraRecord& record, const ModelRequest& request) {
  const std::string base = request.lora_base.empty() ? record.base : request.lora_base;
  const std::string start = concat(checkpoint.string(), " holds only LoRA adapters, for the weights ", record.base);
  const char* advice = ". If those have moved, name them with --lora-base.";
  std::vector<fs::path> files;
  if (Origin found = locate_weights({.model = request.model, .pretrained = base, .cache_dir = request.cache_dir});
      found.has_weights && !(found.file && is_same_file(*found.file, checkpoint))) {
    files = in_context(start, [&] { return found.weight_files({.cache_dir = request.cache_dir}); });
  }
  if (files.empty()) fail(start, ", and ", base, " is missing", advice);
  if (const std::string digest = digest_of_files(files); digest != record.digest) {
    fail(start, ", and ", base, " has other contents: its SHA-256 is ", digest.substr(0, 12), "... and not ",
         record.digest.substr(0, 12), "..", advice);
  }
  return files;
}

}  // namespace

std::vector<fs::path> Origin::weight_files(const ModelRequest& request) {
  std::vector<fs::path> files;
  if (file || (folder && has_weights)) files = file ? std::vector{*file} : folder->weight_files();
  if (files.size() != 1) return files;
  const Value content = read_tensor_file(files[0], Verify::kAllButTensors);
  if (const auto lora = in_context(files[0].string(), [&] { return lora_record_in(content); }))
    std::ranges::copy(find_base(files[0], *lora, request), std::back_inserter(files));
  return files;
}

std::string Origin::address() const {
  if (file) return fs::absolute(*file).lexically_normal().string();
  return folder && has_weights ? folder->address() : "";
}

bool Origin::read_record(const fs::path& checkpoint) {
  const Value content = read_tensor_file(checkpoint, Verify::kAllButTensors);
  return in_context(checkpoint.string(), [&] {
    const Value* entry = own_entry(content);
    if (entry == nullptr) return false;
    source = checkpoint;
    name = entry->at("model").as<std::string>();
    if (const Value* classifier = entry->find("classifier_cfg")) {
      config = {.classifier = parse_timm_config(as_json(*classifier))};
    } else {
      const ModelDescription& clip = record.emplace(description_in_entry(*entry));
      config = {clip.model_cfg, preprocess_json(clip.preprocess)};
    }
    return true;
  });
}

Origins::Origins(const ModelRequest& request, const std::optional<ResumedFile>& resumed, bool is_for_classifier) {
  if (resumed) checkpoint = with_config(in_weights_file(resumed->path));
  if (checkpoint.config.empty()) pretrained = with_config(locate_weights(request));
  // Weights that describe themselves bring their own pixels, whatever the model's folder says by now. A classifier's
  // need nothing else of a repository.
  const Origin& own = checkpoint.config.empty() && (pretrained.has_weights || !resumed) ? pretrained : checkpoint;
  if (!own.config.classifier || !hub_id(request.model)) model = read_model(request, own, is_for_classifier);
  if (!pretrained.source.empty() && !pretrained.has_weights) fail_to_find_weights(request);
}

std::string address_of_base(const ModelRequest& request) {
  return locate_weights({.model = request.model, .pretrained = request.lora_base, .cache_dir = request.cache_dir})
      .address();
}

std::vector<fs::path> find_weight_files(const ModelRequest& request) {
  Origin origin = locate_weights(request);
  if (!origin.has_weights) fail_to_find_weights(request);
  return origin.weight_files(request);
}

}  // namespace diptych
