#include "pretrained/resolve.h"

#include <cmath>

#include "base/log.h"
#include "formats/saved_weights.h"
#include "formats/tensor_file.h"
#include "pretrained/origin.h"

namespace diptych {
namespace {

void apply_changes(Json& model_cfg, const ModelRequest& request) {
  if (request.force_quick_gelu) model_cfg["quick_gelu"] = true;
  if (request.custom_text) model_cfg["custom_text"] = true;
  if (request.sigmoid_loss)
    model_cfg.update({{"init_logit_scale", std::log(kSigmoidScale)}, {"init_logit_bias", kSigmoidBias}});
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

// Gathers what `--model`, `--pretrained` and a checkpoint each say, in that order.
class Resolver {
 public:
  Resolver(const ModelRequest& request, const std::optional<ResumedFile>& checkpoint)
      : request_(request), name_(request.model), is_resumed_(checkpoint) {
    // A run goes on with the pixels that it had, whatever its model's folder says by now.
    const bool has_record =
        checkpoint && read_tensor_file(checkpoint->path, Verify::kAllButTensors).find("diptych") != nullptr;
    if (!request.model.empty()) read_model(request.model, /*with_processor=*/!has_record);
    if (checkpoint && read_own_record(checkpoint->path)) {
      weights_ = checkpoint->path;
      return;
    }
    if (!request.pretrained.empty()) read_pretrained(request.pretrained);
    if (!checkpoint) return;
    weights_ = checkpoint->path;
    trained_cfg_ = nullptr;  // These two were of the weights that it replaces.
    start_.reset();
  }

  ModelDescription description() const {
    if (config_.model_cfg.is_null()) {
      fail_usage(weights_ ? weights_->string() + " does not say what model it is for" : "no model was named",
                 ". Add --model, as in --model ViT-B-32.");
    }
    ModelDescription description{.name = name_, .model_cfg = config_.model_cfg};
    in_context(name_, [&] {
      parse_clip_config(description.model_cfg);  // So that the changes meet no value of a wrong type.
      apply_changes(description.model_cfg, request_);
      description.config = parse_clip_config(description.model_cfg);
      description.preprocess =
          parse_preprocess_config(with_flags(config_.preprocess_cfg, request_), description.config.image_size);
    });
    return description;
  }

  ModelDescription with_tokenizer() {
    ModelDescription model = description();
    for (Repository& folder : folders_) folder.check_tokenizer(request_.needs_text);
    if (model.config.tokenizer.empty()) return model;
    model.checks_tokenizer = request_.needs_text && !tokenizer_files_;
    if (!tokenizer_files_) tokenizer_files_ = std::make_shared<TokenizerFiles>(fetch_tokenizer(model.config.tokenizer));
    model.tokenizer_files = tokenizer_files_;
    return model;
  }

  ResolvedModel resolved() {
    description();  // A config that cannot be used fails before any download.
    ResolvedModel model{.is_resumed = is_resumed_};
    if (weights_) {
      model.weight_files = {*weights_};
      model.source = fs::absolute(*weights_).lexically_normal().string();
    } else if (repository_) {
      model.weight_files = repository_->weight_files();
      model.source = repository_->address();
      read_own_record(model.weight_files.at(0));
    }
    model.description = with_tokenizer();
    model.description.start = start_;
    if (trained_cfg_.is_null() && repository_ && !weights_) trained_cfg_ = config_.model_cfg;
    if (!trained_cfg_.is_null()) {
      trained_cfg_["quick_gelu"] = has_quick_gelu(model.description.model_cfg);
      check_sizes(model.trained_as.emplace(parse_clip_config(trained_cfg_)), model.description.config);
    }
    return model;
  }

 private:
  void read_model(const std::string& model, bool with_processor) {
    Origin origin = locate_model(request_);
    if (origin.repository) {
      config_ = repository_.emplace(std::move(*origin.repository)).config(with_processor);
    } else if (std::optional<Repository> folder = Repository::around_config(model)) {
      config_ = home_.emplace(std::move(*folder)).config(with_processor);
    } else if (origin.file) {
      config_ = read_config_file(model);
      // Any other config may lie beside a tokenizer that is not its own.
      const bool names_own = config_.model_cfg.contains("text_cfg") && config_.model_cfg["text_cfg"].is_object() &&
                             config_.model_cfg["text_cfg"].value("hf_tokenizer_name", Json()) == kOwnTokenizer;
      if (names_own || fs::path(model).filename() == "open_clip_config.json")
        home_.emplace(fs::absolute(model).parent_path());
    } else {
      config_ = {.model_cfg = catalogue_config(model)};
    }
    if (repository_) home_ = repository_;
    if (home_) folders_.push_back(*home_);
  }

  void read_pretrained(const std::string& pretrained) {
    const Origin origin = locate_weights(request_);
    if (origin.repository) repository_ = origin.repository;
    if (origin.tag) {
      config_.preprocess_cfg = origin.tag->preprocess_cfg;
      take_activation(origin.tag->quick_gelu, pretrained);
    } else if (origin.repository) {
      take_folder(*origin.repository, pretrained);
    } else if (origin.file) {
      weights_ = origin.file;
      const fs::path folder = fs::absolute(*origin.file).parent_path();
      if (read_own_record(*origin.file)) return;
      if (Repository::is_weight_file(*origin.file)) take_folder(Repository(folder), folder.string());
      take_activation_of_module(*origin.file);
    } else {
      fail_to_find_weights(request_);
    }
  }

  // OpenAI's archives say nothing of themselves but the classes of their parts.
  void take_activation_of_module(const std::string& file) {
    const Value content = read_tensor_file(file, Verify::kAllButTensors);
    if (in_context(file, [&] {
          return has_module_of_class(content, "QuickGELU") || has_module_of_class(content, "QuickGELUActivation");
        }))
      take_activation(true, file);
  }

  bool read_own_record(const fs::path& file) {
    const Value content = read_tensor_file(file, Verify::kAllButTensors);
    const auto own = in_context(file.string(), [&] { return description_in_checkpoint(content); });
    if (!own) return false;
    if (name_.empty()) name_ = own->name;
    take_config({own->model_cfg, preprocess_json(own->preprocess)}, file.string());
    folders_.clear();
    tokenizer_files_ = own->tokenizer_files;
    start_ = own->start;
    return true;
  }

  void take_folder(Repository folder, const std::string& name) {
    take_config(folder.config(), name);
    folders_.push_back(folder);
    if (!home_ || folder.is_folder_with_tokenizer()) home_ = std::move(folder);
  }

  // As in open_clip, a folder's own wins over the one that its config names.
  TokenizerFiles fetch_tokenizer(const std::string& name) {
    if (home_ && (name == kOwnTokenizer || home_->is_folder_with_tokenizer())) return home_->tokenizer_files();
    const bool is_folder = name.starts_with('/') || fs::is_directory(name);
    return in_context("text_cfg.hf_tokenizer_name", [&] {
      return (is_folder ? Repository(name) : Repository(name, request_.cache_dir)).tokenizer_files();
    });
  }

  // Weights that know their own sizes are resized only on request.
  void check_sizes(const ClipConfig& trained, const ClipConfig& config) const {
    const auto check = [&](bool differ, bool is_forced, const char* flag, const std::string& own) {
      if (!differ || (is_forced && !is_resumed_)) return;
      fail_usage(trained_source_, " was trained with ", flag, " ", own, ". ",
                 is_resumed_ ? "Give that to resume it, or start from it with --pretrained."
                             : concat("Leave --model out to use its own config, or choose with ", flag, "."));
    };
    const Size size = trained.image_size;
    check(size != config.image_size, request_.image_size.has_value(), "--force-image-size",
          size.width == size.height ? concat(size.width) : concat(size.height, " ", size.width));
    check(trained.text.context_length != config.text.context_length, request_.context_length.has_value(),
          "--force-context-length", concat(trained.text.context_length));
  }

  void take_config(const StoredConfig& stored, const std::string& source) {
    in_context(source, [&] { parse_clip_config(stored.model_cfg); });
    if (name_.empty()) name_ = source;
    if (config_.model_cfg.is_null()) config_.model_cfg = stored.model_cfg;
    trained_cfg_ = stored.model_cfg;
    trained_source_ = source;
    config_.preprocess_cfg = stored.preprocess_cfg;
    take_activation(has_quick_gelu(stored.model_cfg), source);
  }

  // Weights give plausible but worse numbers with the other activation, so it is never left to chance.
  void take_activation(bool quick_gelu, const std::string& source) {
    if (request_.force_quick_gelu || !config_.model_cfg.is_object()) return;
    if (quick_gelu == has_quick_gelu(config_.model_cfg)) return;
    if (!quick_gelu) {
      fail_usage(source, " was trained with GELU, and ", name_,
                 " uses QuickGELU. Add --force-quick-gelu if you mean that.");
    }
    log::info("Using QuickGELU, which ", source, " was trained with");
    config_.model_cfg["quick_gelu"] = true;
  }

  const ModelRequest& request_;
  std::string name_;
  StoredConfig config_;
  bool is_resumed_;
  Json trained_cfg_;
  std::string trained_source_;
  std::shared_ptr<const TokenizerFiles> tokenizer_files_;  // A checkpoint's own.
  std::optional<StartingWeights> start_;                   // Likewise.
  std::optional<Repository> home_;                         // Where a tokenizer may lie.
  std::vector<Repository> folders_;                        // That have given a config.
  std::optional<Repository> repository_;
  std::optional<fs::path> weights_;  // Wins over the repository's.
};

}  // namespace

Json with_flags(Json preprocess_cfg, const ModelRequest& request) {
  if (!request.image_mean.empty()) preprocess_cfg["mean"] = request.image_mean;
  if (!request.image_std.empty()) preprocess_cfg["std"] = request.image_std;
  if (request.interpolation) preprocess_cfg["interpolation"] = to_name(kInterpolationNames, *request.interpolation);
  if (request.resize_mode) preprocess_cfg["resize_mode"] = to_name(kResizeModeNames, *request.resize_mode);
  return preprocess_cfg;
}

ResolvedModel resolve_model(const ModelRequest& request, const std::optional<ResumedFile>& checkpoint) {
  ResolvedModel model = Resolver(request, checkpoint).resolved();
  if (checkpoint) model.verify = checkpoint->verify;
  return model;
}

ModelDescription describe_model(const ModelRequest& request) { return Resolver(request, std::nullopt).description(); }

Tokenizer tokenizer_for(const ModelRequest& request) {
  if (request.model.empty() && request.pretrained.empty()) return {};
  return make_tokenizer(Resolver(request, std::nullopt).with_tokenizer());
}

}  // namespace diptych
