#include "models/classifier_resolve.h"

#include <algorithm>

#include "formats/tensor_file.h"
#include "formats/value_json.h"
#include "models/catalogue.h"
#include "models/fit.h"
#include "models/repository.h"
#include "models/resolve.h"
#include "models/weights.h"

namespace diptych {
namespace {

// What `--model` or `--pretrained` stands for. It has no config if it is bare weights, or has to do with CLIP.
struct Place {
  std::string name;
  std::optional<ClassifierConfig> config;
  std::optional<Repository> repository;
  std::optional<fs::path> file;
  bool is_clip = false;
};

// OWNER/NAME, or one of timm's names with its tag, as in resnet50.a1_in1k.
std::optional<std::string> hub_id(const std::string& name) {
  if (name.starts_with("hf-hub:")) return name.substr(7);
  if (const size_t dot = name.find('.'); dot != std::string::npos && named_classifier(name.substr(0, dot)))
    return "timm/" + name;
  const bool is_open_clips = std::ranges::count(catalogue_names(), replace_all(name, "/", "-")) > 0;
  if (std::ranges::count(name, '/') != 1 || name.starts_with('/') || name.starts_with('.') || is_open_clips)
    return std::nullopt;
  return name;
}

Place in_repository(const std::string& name, Repository repository, bool with_processor = true) {
  std::optional<ClassifierConfig> config = repository.classifier_config(with_processor);
  const bool is_clip = !config;
  return {.name = name, .config = std::move(config), .repository = std::move(repository), .is_clip = is_clip};
}

Place in_file(const fs::path& file) {
  Place place{.name = file.string(), .file = file};
  const Value content = read_tensor_file(file, Verify::kAllButTensors);
  in_context(file.string(), [&] {
    const Value* own = own_entry(content);
    const Value* config = own != nullptr ? own->find("classifier_cfg") : nullptr;
    place.is_clip = own != nullptr && config == nullptr;
    if (config != nullptr) {
      place.name = own->at("model").as<std::string>();
      place.config = parse_classifier_config(as_json(*config), {});
    } else if (own == nullptr && Repository::is_weight_file(file)) {
      place.config = Repository(fs::absolute(file).parent_path()).classifier_config();
      place.is_clip = !place.config;
    }
  });
  return place;
}

Place find_weights(const std::string& name, const std::string& cache_dir) {
  std::error_code ignored;
  if (name.empty()) return {};
  if (fs::exists(fs::path(name) / kStepFile, ignored)) return in_file(fs::path(name) / kStepFile);
  if (fs::is_directory(name, ignored)) return in_repository(name, Repository(name));
  if (fs::exists(name, ignored)) return in_file(name);
  if (name.starts_with("hf-hub:")) return in_repository(name, Repository(name.substr(7), cache_dir));
  return {.is_clip = true};  // A tag, or nothing: CLIP's resolver says which.
}

// Weights that describe themselves bring their own pixels.
Place find_model(const std::string& name, const std::string& cache_dir, bool with_processor = true) {
  if (name.empty()) return {};
  if (auto config = named_classifier(name)) return {.name = name, .config = std::move(config)};
  if (name.starts_with("local-dir:")) return in_repository(name, Repository(name.substr(10)), with_processor);
  if (name.ends_with(".json")) {
    const Json json = read_json(name);
    if (!describes_classifier(json)) return {.is_clip = true};
    if (std::optional<Repository> folder = Repository::around_config(name))
      return {.name = name, .config = folder->classifier_config(with_processor)};
    return {.name = name, .config = in_context(name, [&] { return parse_classifier_config(json, {}); })};
  }
  if (std::error_code ignored; name.find('/') != std::string::npos && fs::is_directory(name, ignored)) {
    return in_repository(name, Repository(name), with_processor);
  }
  if (const auto id = hub_id(name)) return in_repository("hf-hub:" + *id, Repository(*id, cache_dir));
  return {.is_clip = true};
}

ResolvedClassifier from_image_tower(ModelRequest request) {
  request.needs_text = false;
  request.image_size.reset();  // Which is changed afterwards.
  const ResolvedModel clip = resolve_model(request);
  const auto* tower = std::get_if<VitTowerConfig>(&clip.description.config.image);
  if (tower == nullptr || tower->pooler_queries > 0)
    fail_usage("the image tower of ", clip.description.name, " cannot start a classifier: it is not a plain ViT");
  if (clip.trained_as && clip.trained_as->image != clip.description.config.image) {
    fail(request.pretrained, " was trained with another config. Leave --model out to use its own.");
  }
  VisionConfig vision = static_cast<const VisionConfig&>(*tower);
  vision.norm_after_pool &= vision.average_pool;  // With a class token the order makes no difference.
  ResolvedClassifier model{.name = clip.description.name,
                           .config = {.trunk = VitConfig{vision}, .preprocess = clip.description.preprocess}};
  if (clip.weight_files.empty()) return model;
  model.weights_name = clip.weight_files[0].string();
  for (const auto& [name, tensor] : read_classifier_weights(clip.weight_files)) {
    model.weights[vision.norm_after_pool && name.starts_with("norm.") ? "fc_" + name : name] = tensor;
  }
  return model;
}

// The number of heads, for one, does not show in any shape.
bool have_same_blocks(const ClassifierConfig& a, const ClassifierConfig& b) {
  const auto* vit_a = std::get_if<VitConfig>(&a.trunk);
  const auto* vit_b = std::get_if<VitConfig>(&b.trunk);
  if (vit_a == nullptr || vit_b == nullptr) return a.trunk == b.trunk;
  const auto outline = [](const VisionConfig& vision) {
    return std::tuple(vision.patch_size, vision.transformer.width, vision.transformer.heads, vision.transformer.layers);
  };
  return outline(vit_a->vision) == outline(vit_b->vision);
}

void read_weights(Place& place, ResolvedClassifier& model) {
  if (!place.file && !place.repository) return;
  const std::vector<fs::path> files = place.file ? std::vector{*place.file} : place.repository->weight_files();
  model.weights_name = files.at(0).string();
  model.weights = read_classifier_weights(files);
  if (model.weights.empty()) fail(model.weights_name, " holds no tensors");
  const auto head = model.weights.find(head_prefix(model.config) + "weight");
  const int64_t classes = head == model.weights.end() || head->second.dim() == 0 ? 0 : head->second.size(0);
  if (classes != model.config.classes.count) model.config.classes = {.count = classes};
  // timm's configs leave ImageNet's names out.
  if (place.repository && model.config.classes.names.empty() && classes == std::ssize(imagenet().ids)) {
    model.config.classes.names = imagenet().ids;
  }
}

ResolvedClassifier as_stored(const ModelRequest& request, const std::optional<fs::path>& checkpoint) {
  Place weights = checkpoint ? in_file(*checkpoint) : find_weights(request.pretrained, request.cache_dir);
  if (checkpoint && !weights.config)
    fail(checkpoint->string(), " is not a checkpoint of a classifier. Start from it with --pretrained.");
  // Weights that describe themselves need no download.
  Place model = weights.config && hub_id(request.model) && !request.model.ends_with(".json")
                    ? Place()
                    : find_model(request.model, request.cache_dir, /*with_processor=*/!weights.config);
  if (!weights.config && (weights.is_clip || !model.config)) {
    ModelRequest clip = request;
    if (model.repository) clip.model = model.name;
    if (model.config && !weights.file && !weights.repository)
      fail("cannot find the weights '", request.pretrained, "': there is no such file");
    if (model.config)
      fail_usage(request.pretrained, " is not a classifier. For a CLIP's image tower, leave --model out.");
    return from_image_tower(clip);
  }
  if (weights.config && model.config && !have_same_blocks(*weights.config, *model.config)) {
    fail(checkpoint.value_or(request.pretrained).string(),
         " was trained with another config. Leave --model out to use its own.");
  }
  const Place& described = weights.config ? weights : model;
  ResolvedClassifier resolved{.name = described.name, .config = described.config.value_or(ClassifierConfig())};
  read_weights(weights.file || weights.repository ? weights : model, resolved);
  return resolved;
}

// Positions of the wrong shape stay, for the strict check to name.
void resize_positions(StateDict& weights, const VisionConfig& from, const VisionConfig& to) {
  const auto found = weights.find("pos_embed");
  if (found == weights.end() || !found->second.sizes().equals({1, 1 + from.patches(), from.transformer.width})) return;
  found->second = resize_grid(found->second, 1, from.grid(), to.grid());
}

void change_vit(ResolvedClassifier& model, VitConfig& vit, const ModelRequest& request,
                const ClassifierChanges& changes) {
  const Size size = model.config.preprocess.size;
  if (std::min(size.width, size.height) < vit.vision.patch_size)
    fail_usage("--force-image-size is smaller than a patch");
  const VisionConfig stored = vit.vision;
  vit.vision.image_size = size;
  if (size != stored.image_size) resize_positions(model.weights, stored, vit.vision);
  if (request.force_quick_gelu) vit.vision.transformer.gelu = Gelu::kQuick;
  if (changes.pre_logits.value_or(vit.pre_logits) == vit.pre_logits) return;
  vit.pre_logits = changes.pre_logits.value_or(0);
  std::erase_if(model.weights, [](const auto& entry) { return entry.first.starts_with("pre_logits."); });
  model.new_parts.insert("pre_logits.");
  model.replace_head(model.config.classes);
}

}  // namespace

std::string head_prefix(const ClassifierConfig& config) {
  return std::holds_alternative<VitConfig>(config.trunk) ? "head." : "fc.";
}

void ResolvedClassifier::replace_head(Classes classes) {
  new_parts.insert(head_prefix(config));
  config.classes = std::move(classes);
}

ResolvedClassifier resolve_classifier(const ModelRequest& request, const ClassifierChanges& changes,
                                      const std::optional<fs::path>& checkpoint) {
  ResolvedClassifier model = as_stored(request, checkpoint);
  const ClassifierConfig stored = model.config;
  if (request.context_length)
    fail_usage("--force-context-length is for CLIP models, and ", model.name, " is a classifier");
  PreprocessConfig& pixels = model.config.preprocess;
  pixels =
      parse_preprocess_config(with_flags(preprocess_json(pixels), request), request.image_size.value_or(pixels.size));
  pixels.crop_fraction = changes.crop_fraction.value_or(stored.preprocess.crop_fraction);
  if (pixels.resize_mode == ResizeMode::kLongest)
    fail_usage("a classifier needs --image-resize-mode shortest or squash");
  model.init = changes.init.value_or(model.init);
  if (auto* vit = std::get_if<VitConfig>(&model.config.trunk)) {
    change_vit(model, *vit, request, changes);
  } else if (changes.pre_logits.value_or(0) > 0 || model.init != WeightInit::kTimm || request.force_quick_gelu) {
    fail_usage("--pre-logits, --weight-init and --force-quick-gelu are for ViTs, and ", model.name, " is a ResNet");
  }
  if (checkpoint && model.config.trunk != stored.trunk) {
    fail_usage("the flags change the model of ", checkpoint->string(),
               ", so it cannot be resumed. Start from it with --pretrained.");
  }
  return model;
}

bool names_classifier(const ModelRequest& request) {
  const Place weights = find_weights(request.pretrained, request.cache_dir);
  if (weights.config || (weights.is_clip && (weights.file || weights.repository))) return weights.config.has_value();
  return find_model(request.model, request.cache_dir).config.has_value();
}

}  // namespace diptych
