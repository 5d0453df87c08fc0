#include "pretrained/resolve.h"

#include <cmath>

#include "base/log.h"
#include "models/clip/clip.h"
#include "models/families.h"
#include "pretrained/load.h"
#include "pretrained/origin.h"
#include "pretrained/towers.h"
#include "pretrained/weights.h"

namespace diptych {
namespace {

// `preprocess_cfg`, with what the request sets of it.
Json with_flags(Json preprocess_cfg, const ModelRequest& request) {
  if (!request.image_mean.empty()) preprocess_cfg["mean"] = request.image_mean;
  if (!request.image_std.empty()) preprocess_cfg["std"] = request.image_std;
  if (request.interpolation) preprocess_cfg["interpolation"] = to_name(kInterpolationNames, *request.interpolation);
  if (request.resize_mode) preprocess_cfg["resize_mode"] = to_name(kResizeModeNames, *request.resize_mode);
  return preprocess_cfg;
}

void set_language(Json& model_cfg, const std::string& language) {
  model_cfg["text_cfg"]["tokenizer_kwargs"]["src_lang"] = language;
}

void apply_changes(Json& model_cfg, const ModelRequest& request) {
  if (request.force_quick_gelu) model_cfg["quick_gelu"] = true;
  if (request.custom_text) model_cfg["custom_text"] = true;
  if (request.sigmoid_loss)
    model_cfg.update({{"init_logit_scale", std::log(kSigmoidScale)}, {"init_logit_bias", kSigmoidBias}});
  if (!request.language.empty()) set_language(model_cfg, request.language);
  if (request.patch_dropout) model_cfg["vision_cfg"]["patch_dropout"] = *request.patch_dropout;
  for (const char* part : {"text_cfg", "multimodal_cfg"}) {
    if (request.context_length && model_cfg.value(part, Json()).is_object())
      model_cfg[part]["context_length"] = *request.context_length;
  }
  if (const auto size = request.image_size)
    model_cfg["vision_cfg"]["image_size"] =
        size->width == size->height ? Json(size->width) : Json{size->height, size->width};
}

bool has_quick_gelu(const Json& model_cfg) { return model_cfg.value("quick_gelu", Json()) == true; }

// Lays what each origin says of a CLIP model over what the earlier ones have said.
class ClipResolver {
 public:
  ClipResolver(const ModelRequest& request, Origins origins) : request_(request), origins_(std::move(origins)) {
    for (Origin* origin : {&origins_.model, &origins_.pretrained, &origins_.checkpoint}) take(*origin);
  }

  ModelDescription description() {
    if (config_.empty()) {
      const Origin& weights = origins_.weights();
      fail_usage(weights.has_weights ? weights.source + " does not say what model it is for" : "no model was named",
                 ". Add --model, as in --model ViT-B-32.");
    }
    ModelDescription description{.name = name_, .model_cfg = config_.model_cfg};
    in_context(name_, [&] {
      apply_changes(description.model_cfg, request_);
      description.config = parse_clip_config(description.model_cfg);
      description.preprocess =
          parse_preprocess_config(with_flags(config_.preprocess_cfg, request_), description.config.image_size);
    });
    return description;
  }

  ModelDescription with_tokenizer() {
    ModelDescription model = description();
    for (Repository* folder : folders_) folder->check_tokenizer(request_.needs_text);
    if (model.config.tokenizer.empty()) return model;
    model.checks_tokenizer = request_.needs_text && !tokenizer_files_;
    if (!tokenizer_files_) tokenizer_files_ = std::make_shared<TokenizerFiles>(fetch_tokenizer(model.config.tokenizer));
    model.tokenizer_files = tokenizer_files_;
    return model;
  }

  ResolvedModel resolved() {
    description();  // A config that cannot be used fails before any download.
    Origin& weights = origins_.weights();
    ResolvedModel model{.weight_files = weights.weight_files(request_),
                        .source = weights.address(),
                        .is_resumed = origins_.is_resumed()};
    if (!weights.file && !model.weight_files.empty() && weights.read_record(model.weight_files[0])) take(weights);
    model.description = with_tokenizer();
    if (weights.record) model.description.start = weights.record->start;
    if (weights.has_weights && !weights.config.empty()) {
      Json trained = weights.config.model_cfg;
      trained["quick_gelu"] = has_quick_gelu(model.description.model_cfg);
      check_sizes(weights.source, model.trained_as.emplace(parse_clip_config(trained)), model.description.config);
    }
    return model;
  }

 private:
  void take(Origin& origin) {
    if (origin.config.classifier) {
      fail(origin.source, ": this is a classifier and not a CLIP model. ",
           "It goes with `classify`, `eval --val-data` and `train --task classify`.");
    }
    if (!origin.config.empty()) {
      const std::string language = in_context(origin.source, [&] {
        add_text_model_config(origin.config.model_cfg, request_.cache_dir);
        return parse_clip_config(origin.config.model_cfg).tokenizer_options.language;
      });
      if (config_.empty()) {
        name_ = origin.name;
        config_.model_cfg = origin.config.model_cfg;
      }
      config_.preprocess_cfg = origin.config.preprocess_cfg;
      if (!language.empty()) set_language(config_.model_cfg, language);
      take_activation(has_quick_gelu(origin.config.model_cfg), origin.source);
    }
    if (origin.has_quick_gelu_module) take_activation(true, origin.source);
    if (origin.record) {
      folders_.clear();
      tokenizer_files_ = origin.record->tokenizer_files;
    } else if (origin.folder) {
      folders_.push_back(&*origin.folder);
      if (home_ == nullptr || origin.folder->is_folder_with_tokenizer()) home_ = folders_.back();
    }
  }

  // Weights give plausible but worse numbers with the other activation, so it is never left to chance.
  void take_activation(bool quick_gelu, const std::string& source) {
    if (request_.force_quick_gelu || config_.empty()) return;
    if (quick_gelu == has_quick_gelu(config_.model_cfg)) return;
    if (!quick_gelu) {
      fail_usage(source, " was trained with GELU, and ", name_,
                 " uses QuickGELU. Add --force-quick-gelu if you mean that.");
    }
    log::info("Using QuickGELU, which ", source, " was trained with");
    config_.model_cfg["quick_gelu"] = true;
  }

  // As in open_clip, a folder's own wins over the one that its config names.
  TokenizerFiles fetch_tokenizer(const std::string& name) {
    if (home_ != nullptr && (name == kOwnTokenizer || home_->is_folder_with_tokenizer()))
      return home_->tokenizer_files();
    return in_context("text_cfg.hf_tokenizer_name",
                      [&] { return Repository::named(name, request_.cache_dir).tokenizer_files(); });
  }

  // Weights that know their own sizes are resized only on request.
  void check_sizes(const std::string& source, const ClipConfig& trained, const ClipConfig& config) const {
    const auto check = [&](bool differ, bool is_forced, const char* flag, const std::string& own) {
      if (!differ || (is_forced && !origins_.is_resumed())) return;
      fail_usage(source, " was trained with ", flag, " ", own, ". ",
                 origins_.is_resumed() ? "Give that to resume it, or start from it with --pretrained."
                                       : concat("Leave --model out to use its own config, or choose with ", flag, "."));
    };
    const Size size = trained.image_size;
    check(size != config.image_size, request_.image_size.has_value(), "--force-image-size",
          size.width == size.height ? concat(size.width) : concat(size.height, " ", size.width));
    check(trained.text.context_length != config.text.context_length, request_.context_length.has_value(),
          "--force-context-length", concat(trained.text.context_length));
  }

  const ModelRequest& request_;
  Origins origins_;
  std::string name_;
  StoredConfig config_;
  std::shared_ptr<const TokenizerFiles> tokenizer_files_;  // A checkpoint's own.
  Repository* home_ = nullptr;                             // Where a tokenizer may lie.
  std::vector<Repository*> folders_;                       // Whose tokenizers must be followed.
};

ResolvedClassifier from_image_tower(ModelRequest request, Origins origins) {
  request.needs_text = false;
  request.image_size.reset();  // Which is changed afterwards.
  const ResolvedModel clip = ClipResolver(request, std::move(origins)).resolved();
  const ClipConfig& config = clip.description.config;
  if (clip.trained_as && !clip.trained_as->image->is_same(*config.image))
    fail(request.pretrained, " was trained with another config. Leave --model out to use its own.");
  ResolvedClassifier model{.name = clip.description.name, .weight_files = clip.weight_files, .source = clip.source};
  model.clip_cfg = clip.description.model_cfg;
  model.weights = weights_under(read_clip_weights(clip.weight_files), kImagePrefix);
  model.config = {.encoder = config.image->as_trunk(model.weights), .preprocess = clip.description.preprocess};
  if (!clip.weight_files.empty() && model.weights.empty()) {
    fail(clip.weight_files[0].string(), " does not fit the model ", model.name,
         ": it has none of its image tower's weights");
  }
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

// The weights say how many classes there are.
void read_weights(Origin& origin, const ModelRequest& request, WeightReading reading, ResolvedClassifier& model) {
  model.weight_files = origin.weight_files(request);
  model.source = origin.address();
  model.weights = read_classifier_weights(model.weight_files, reading);
  if (model.weights.empty()) fail(model.weight_files.at(0).string(), " holds no tensors");
  const auto head = model.weights.find(model.config.head_prefix() + "weight");
  const int64_t classes = head == model.weights.end() || head->second.dim() == 0 ? 0 : head->second.size(0);
  if (classes != model.config.classes.count) model.config.classes = {.count = classes};
  // timm's configs leave ImageNet's names out.
  if (!origin.file && model.config.classes.names.empty() && classes == std::ssize(imagenet().ids))
    model.config.classes.names = imagenet().ids;
}

ResolvedClassifier as_stored(const ModelRequest& request, const std::optional<ResumedFile>& checkpoint) {
  Origins origins(request, checkpoint, /*is_for_classifier=*/true);
  Origin &weights = origins.weights(), &described = origins.described();
  const std::optional<ClassifierConfig>& named = origins.model.config.classifier;
  const std::optional<ClassifierConfig>& config = described.config.classifier;
  if (checkpoint && !weights.config.classifier)
    fail(weights.source, " is not a checkpoint of a classifier. Start from it with --pretrained.");
  if (named && !config)
    fail_usage(weights.source, " is not a classifier. For a CLIP's image tower, leave --model out.");
  if (!config) return from_image_tower(request, std::move(origins));
  if (named && !have_same_blocks(*config, *named))
    fail(weights.source, " was trained with another config. Leave --model out to use its own.");
  ResolvedClassifier model{.name = described.name,
                           .config = *config,
                           .is_described = &described == &weights,
                           .has_any_size = described.config.has_any_size};
  if (weights.has_weights) read_weights(weights, request, checkpoint.value_or(ResumedFile()).reading, model);
  return model;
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

ResolvedModel resolve_model(const ModelRequest& request, const std::optional<ResumedFile>& checkpoint) {
  ResolvedModel model = ClipResolver(request, Origins(request, checkpoint)).resolved();
  if (checkpoint) model.reading = checkpoint->reading;
  return model;
}

void ResolvedClassifier::replace_head(Classes classes) {
  new_parts.insert(config.head_prefix());
  config.classes = std::move(classes);
}

ResolvedClassifier resolve_classifier(const ModelRequest& request, const ClassifierChanges& changes,
                                      const std::optional<ResumedFile>& checkpoint) {
  ResolvedClassifier model = as_stored(request, checkpoint);
  const ClassifierConfig stored = model.config;
  if (request.context_length || !request.language.empty())
    fail_usage(request.context_length ? "--force-context-length" : "--language", " is for CLIP models, and ",
               model.name, " is a classifier");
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
  check_image_size(*model.config.encoder, pixels.size);
  if (is_resized || model.has_any_size)
    fit_positions(model.weights, "", stored.outline(), outline, /*antialias=*/!model.has_any_size);
  if (checkpoint && (is_resized || !model.config.encoder->is_same(*stored.encoder))) {
    fail_usage("the flags change the model of ", checkpoint->path.string(),
               ", so it cannot be resumed. Start from it with --pretrained.");
  }
  return model;
}

bool names_classifier(const ModelRequest& request) {
  return Origins(request).described().config.classifier.has_value();
}

ModelDescription describe_model(const ModelRequest& request) {
  return ClipResolver(request, Origins(request)).description();
}

Tokenizer tokenizer_for(const ModelRequest& request) {
  if (request.model.empty() && request.pretrained.empty()) return {};
  return make_tokenizer(ClipResolver(request, Origins(request)).with_tokenizer());
}

}  // namespace diptych
