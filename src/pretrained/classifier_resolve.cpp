#include "pretrained/classifier_resolve.h"

#include <algorithm>

#include "formats/tensor_file.h"
#include "formats/value_json.h"
#include "models/clip/clip.h"
#include "pretrained/fit.h"
#include "pretrained/origin.h"
#include "pretrained/resolve.h"
#include "pretrained/transformers_config.h"
#include "pretrained/weights.h"

namespace diptych {
namespace {

// What `--model` or `--pretrained` stands for. It has no config if it is bare weights, or has to do with CLIP.
struct Place : Origin {
  std::string name;
  std::optional<ClassifierConfig> config;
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
  return {{.repository = std::move(repository)}, name, std::move(config), is_clip};
}

Place in_file(const fs::path& file) {
  Place place{{.file = file}, file.string()};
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

Place find_weights(const ModelRequest& request) {
  if (request.pretrained.empty()) return {};
  const fs::path step_file = fs::path(request.pretrained) / kStepFile;
  if (std::error_code ignored; fs::exists(step_file, ignored)) return in_file(step_file);
  const Origin origin = locate_weights(request);
  if (origin.file) return in_file(*origin.file);
  if (origin.repository && !origin.tag) return in_repository(request.pretrained, *origin.repository);
  return {.is_clip = true};  // A tag, or nothing: CLIP's resolver says which.
}

// Weights that describe themselves bring their own pixels.
Place find_model(const ModelRequest& request, bool with_processor = true) {
  const std::string& name = request.model;
  if (name.empty()) return {};
  if (auto config = named_classifier(name)) return {.name = name, .config = std::move(config)};
  const Origin origin = locate_model(request);
  if (origin.repository) return in_repository(name, *origin.repository, with_processor);
  if (origin.file) {
    const Json json = read_json(name);
    if (!describes_classifier(json)) return {.is_clip = true};
    if (std::optional<Repository> folder = Repository::around_config(name))
      return {.name = name, .config = folder->classifier_config(with_processor)};
    return {.name = name, .config = in_context(name, [&] { return parse_classifier_config(json, {}); })};
  }
  if (const auto id = hub_id(name)) return in_repository("hf-hub:" + *id, Repository(*id, request.cache_dir));
  return {.is_clip = true};
}

ResolvedClassifier from_image_tower(ModelRequest request) {
  request.needs_text = false;
  request.image_size.reset();  // Which is changed afterwards.
  const ResolvedModel clip = resolve_model(request);
  const ClipConfig& config = clip.description.config;
  if (clip.trained_as && !clip.trained_as->image->is_same(*config.image)) {
    fail(request.pretrained, " was trained with another config. Leave --model out to use its own.");
  }
  ResolvedClassifier model{.name = clip.description.name};
  if (!clip.weight_files.empty()) {
    model.weights_name = clip.weight_files[0].string();
    model.weights = weights_under(read_clip_weights(clip.weight_files), kImagePrefix);
  }
  model.config = {.encoder = config.image->as_trunk(model.weights), .preprocess = clip.description.preprocess};
  if (!clip.weight_files.empty() && model.weights.empty())
    fail(model.weights_name, " does not fit the model ", model.name, ": it has none of its image tower's weights");
  return model;
}

// The number of heads, for one, does not show in any shape.
bool have_same_blocks(const ClassifierConfig& first, const ClassifierConfig& second) {
  const Outline a = first.outline(), b = second.outline();
  if (!a.transformer || !b.transformer) return first.encoder->is_same(*second.encoder);
  return std::tie(a.patch_size, a.transformer->width, a.transformer->heads, a.transformer->layers) ==
             std::tie(b.patch_size, b.transformer->width, b.transformer->heads, b.transformer->layers) &&
         first.encoder->describe().at("architecture") == second.encoder->describe().at("architecture");
}

void read_weights(Place& place, Verify verify, ResolvedClassifier& model) {
  if (!place.exists()) return;
  const std::vector<fs::path> files = place.weight_files();
  model.weights_name = files.at(0).string();
  model.weights = read_classifier_weights(files, verify);
  if (model.weights.empty()) fail(model.weights_name, " holds no tensors");
  const auto head = model.weights.find(model.config.head_prefix() + "weight");
  const int64_t classes = head == model.weights.end() || head->second.dim() == 0 ? 0 : head->second.size(0);
  if (classes != model.config.classes.count) model.config.classes = {.count = classes};
  // timm's configs leave ImageNet's names out.
  if (place.repository && model.config.classes.names.empty() && classes == std::ssize(imagenet().ids)) {
    model.config.classes.names = imagenet().ids;
  }
}

ResolvedClassifier as_stored(const ModelRequest& request, const std::optional<ResumedFile>& checkpoint) {
  Place weights = checkpoint ? in_file(checkpoint->path) : find_weights(request);
  if (checkpoint && !weights.config)
    fail(checkpoint->path.string(), " is not a checkpoint of a classifier. Start from it with --pretrained.");
  // Weights that describe themselves need no download.
  Place model = weights.config && hub_id(request.model) && !request.model.ends_with(".json")
                    ? Place()
                    : find_model(request, /*with_processor=*/!weights.config);
  if (!weights.config && (weights.is_clip || !model.config)) {
    ModelRequest clip = request;
    if (model.repository) clip.model = model.name;
    if (model.config && !weights.exists())
      fail("cannot find the weights '", request.pretrained, "': there is no such file");
    if (model.config)
      fail_usage(request.pretrained, " is not a classifier. For a CLIP's image tower, leave --model out.");
    return from_image_tower(clip);
  }
  if (weights.config && model.config && !have_same_blocks(*weights.config, *model.config)) {
    fail(checkpoint ? checkpoint->path.string() : request.pretrained,
         " was trained with another config. Leave --model out to use its own.");
  }
  const Place& described = weights.config ? weights : model;
  ResolvedClassifier resolved{.name = described.name, .config = described.config.value_or(ClassifierConfig())};
  read_weights(weights.exists() ? weights : model, checkpoint.value_or(ResumedFile()).verify, resolved);
  return resolved;
}

void change_encoder(ResolvedClassifier& model, const EncoderChanges& changes) {
  model.config.encoder = model.config.encoder->changed(changes, model.new_parts);
  if (!model.config.encoder)
    fail_usage("--pre-logits, --weight-init and --force-quick-gelu are for ViTs, and ", model.name,
               " is not a plain one");
  for (const std::string& part : model.new_parts)
    std::erase_if(model.weights, [&](const auto& entry) { return entry.first.starts_with(part); });
  if (!model.new_parts.empty()) model.replace_head(model.config.classes);
}

}  // namespace

void ResolvedClassifier::replace_head(Classes classes) {
  new_parts.insert(config.head_prefix());
  config.classes = std::move(classes);
}

ResolvedClassifier resolve_classifier(const ModelRequest& request, const ClassifierChanges& changes,
                                      const std::optional<ResumedFile>& checkpoint) {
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
  change_encoder(model, {request.force_quick_gelu, changes.pre_logits, changes.init.value_or(WeightInit::kTimm)});
  const Outline outline = model.config.outline();
  const bool is_resized = !outline.positions.empty() && pixels.size != stored.preprocess.size;
  if (is_resized && outline.patches() == 0) fail_usage("--force-image-size is smaller than a patch");
  if (is_resized) fit_positions(model.weights, "", stored.outline(), outline);
  if (checkpoint && (is_resized || !model.config.encoder->is_same(*stored.encoder))) {
    fail_usage("the flags change the model of ", checkpoint->path.string(),
               ", so it cannot be resumed. Start from it with --pretrained.");
  }
  return model;
}

bool names_classifier(const ModelRequest& request) {
  const Place weights = find_weights(request);
  if (weights.config || (weights.is_clip && weights.exists())) return weights.config.has_value();
  return find_model(request).config.has_value();
}

}  // namespace diptych
