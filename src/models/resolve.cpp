#include "models/resolve.h"

#include "base/log.h"
#include "formats/tensor_file.h"
#include "models/catalogue.h"
#include "models/repository.h"

namespace diptych {
namespace {

// Gathers what `--model`, `--pretrained` and a checkpoint each say, in that order.
class Resolver {
 public:
  Resolver(const ModelRequest& request, const std::optional<fs::path>& checkpoint)
      : request_(request), name_(request.model) {
    if (!request.model.empty()) read_model(request.model);
    if (checkpoint && read_own_record(*checkpoint)) {
      weights_ = *checkpoint;
      return;
    }
    if (!request.pretrained.empty()) read_pretrained(request.pretrained);
    if (checkpoint) weights_ = *checkpoint;
  }

  ModelDescription description() const {
    if (config_.model_cfg.is_null()) {
      fail_usage(weights_ ? weights_->string() + " does not say what model it is for" : "no model was named",
                 ". Add --model, as in --model ViT-B-32.");
    }
    ModelDescription description{.name = name_, .model_cfg = config_.model_cfg};
    if (request_.force_quick_gelu && description.model_cfg.is_object()) description.model_cfg["quick_gelu"] = true;
    in_context(name_, [&] {
      description.config = parse_clip_config(description.model_cfg);
      description.preprocess =
          parse_preprocess_config(with_flags(config_.preprocess_cfg, request_), description.config.vision.image_size);
    });
    return description;
  }

  ResolvedModel resolved() {
    ResolvedModel model{.description = description()};  // A config that cannot be used fails before any download.
    if (weights_) {
      model.weight_files = {*weights_};
    } else if (repository_) {
      model.weight_files = repository_->weight_files();
      if (read_own_record(model.weight_files.at(0))) model.description = description();
    }
    if (!trained_cfg_.is_null()) {
      trained_cfg_["quick_gelu"] = model.description.config.text.transformer.quick_gelu;
      model.trained_as = parse_clip_config(trained_cfg_);
    }
    return model;
  }

 private:
  void read_model(const std::string& model) {
    if (model.starts_with("hf-hub:")) {
      config_ = repository_.emplace(model.substr(7), request_.cache_dir).config();
    } else if (model.starts_with("local-dir:")) {
      config_ = repository_.emplace(model.substr(10)).config();
    } else if (model.ends_with(".json")) {
      config_ = read_config_file(model);
    } else if (model.find('/') != std::string::npos && fs::is_directory(model)) {
      config_ = repository_.emplace(model).config();
    } else {
      config_ = {.model_cfg = catalogue_config(model)};
    }
  }

  void read_pretrained(const std::string& pretrained) {
    if (const std::optional<PretrainedTag> tag = find_tag(request_.model, pretrained)) {
      repository_.emplace(tag->repo, request_.cache_dir);
      config_.preprocess_cfg = tag->preprocess_cfg;
      take_activation(tag->quick_gelu, pretrained);
    } else if (fs::is_directory(pretrained)) {
      take_config(repository_.emplace(pretrained).config(), pretrained);
    } else if (fs::exists(pretrained)) {
      weights_ = pretrained;
      const fs::path folder = fs::absolute(pretrained).parent_path();
      if (!read_own_record(pretrained) && Repository::is_weight_file(pretrained)) {
        take_config(Repository(folder).config(), folder.string());
      }
    } else {
      const std::vector<std::string> tags = tags_of(request_.model);
      fail("cannot find the weights '", pretrained, "': there is no such file",
           request_.model.empty() ? ", and a tag needs --model" : " or tag",
           tags.empty() ? "" : concat(". The tags of ", request_.model, " are ", join(tags)));
    }
  }

  bool read_own_record(const fs::path& file) {
    const Value content = read_tensor_file(file, Verify::kAllButTensors);
    const auto own = in_context(file.string(), [&] { return description_in_checkpoint(content); });
    if (!own) return false;
    if (name_.empty()) name_ = own->name;
    take_config({own->model_cfg, preprocess_json(own->preprocess)}, file.string());
    return true;
  }

  void take_config(const StoredConfig& stored, const std::string& source) {
    const bool quick_gelu =
        in_context(source, [&] { return parse_clip_config(stored.model_cfg); }).text.transformer.quick_gelu;
    if (name_.empty()) name_ = source;
    if (config_.model_cfg.is_null()) config_.model_cfg = stored.model_cfg;
    trained_cfg_ = stored.model_cfg;
    config_.preprocess_cfg = stored.preprocess_cfg;
    take_activation(quick_gelu, source);
  }

  // Weights give plausible but worse numbers with the other activation, so it is never left to chance.
  void take_activation(bool quick_gelu, const std::string& source) {
    if (request_.force_quick_gelu || !config_.model_cfg.is_object()) return;
    if (quick_gelu == (config_.model_cfg.value("quick_gelu", Json()) == true)) return;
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
  Json trained_cfg_;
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

ResolvedModel resolve_model(const ModelRequest& request, const std::optional<fs::path>& checkpoint) {
  return Resolver(request, checkpoint).resolved();
}

ModelDescription describe_model(const ModelRequest& request) { return Resolver(request, std::nullopt).description(); }

}  // namespace diptych
