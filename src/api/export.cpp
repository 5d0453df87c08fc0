#include "api/export.h"

#include "base/log.h"
#include "device/transfer.h"
#include "formats/safetensors.h"
#include "io/new_folder.h"
#include "models/classifier.h"
#include "models/clip.h"
#include "models/siglip_names.h"
#include "models/transformers_files.h"
#include "models/weights.h"

namespace diptych {
namespace {

struct Folder {
  Files files;
  std::string weights_name;
  StateDict weights;
};

StateDict state_of(const ParameterStore& parameters) {
  StateDict state = parameters.buffers();
  for (const auto& parameter : parameters.all()) state[parameter->name()] = parameter->value();
  return state;
}

// They are fitted to the model as they were at the start of its run.
StateDict starting_state(const ModelDescription& model, const ExportOptions& options) {
  if (options.start.empty() && !model.start)
    fail_usage("the weights do not say what they started from. Name that with --start.");
  const std::string source = options.start.empty() && model.start ? model.start->source : options.start;
  const std::vector<fs::path> files =
      in_context(options.start.empty() ? "the run's starting weights (name them with --start)" : "--start",
                 [&] { return find_weight_files(source, model.name, options.model.cache_dir); });
  if (model.start && fingerprint_of(files) != model.start->fingerprint) {
    if (options.start.empty())
      fail(source, " has changed since the run started from it. Name the starting weights with --start.");
    log::warning(source, " is not what the run started from");
  }
  ResolvedModel start{.description = model, .weight_files = files};
  if (model.start) start.trained_as.emplace(model.config).set_image_size(model.start->image_size);
  return state_of(load_clip(start, Runtime())->parameters());
}

bool open_clip_can_build(const ModelDescription& model) {
  const Json& vision = model.model_cfg.at("vision_cfg");
  if (model.config.has_batch_norm()) return !vision.value("image_size", Json()).is_array();
  if (!std::holds_alternative<SiglipTowerConfig>(model.config.image)) return true;
  return !vision.contains("timm_model_args") &&
         named_siglip(vision.at("timm_model_name")) == std::get<SiglipTowerConfig>(model.config.image);
}

Folder clip_folder(const ExportOptions& options) {
  const std::unique_ptr<Clip> model = load_clip(resolve_model(options.model), Runtime());
  const ModelDescription& description = model->description();
  StateDict state = state_of(model->parameters());
  if (const std::optional<double> share = options.blend) {
    for (const auto& [name, start] : starting_state(description, options)) {
      if (start.is_floating_point()) state[name] = start.lerp(state.at(name), *share);
    }
  }
  if (options.format == ExportFormat::kTransformers)
    return {clip_model_files(description.config, description.preprocess), "model.safetensors", to_transformers(state)};

  if (!open_clip_can_build(description))
    log::warning("Only diptych loads it: open_clip has no config for this image tower");
  Files files = description.tokenizer_files ? *description.tokenizer_files : Files();
  const Json config{{"model_cfg", description.model_cfg}, {"preprocess_cfg", preprocess_json(description.preprocess)}};
  files["open_clip_config.json"] = config.dump(2) + "\n";
  return {files, "open_clip_model.safetensors", state};
}

Folder classifier_folder(const ExportOptions& options) {
  if (options.blend || options.format == ExportFormat::kOpenClip)
    fail_usage("--blend and --format open_clip are for CLIP models, and this is a classifier");
  const std::unique_ptr<Classifier> model = load_classifier(resolve_classifier(options.model, {}), Runtime());
  return {vit_model_files(model->config()), "model.safetensors", to_transformers_vit(state_of(model->parameters()))};
}

}  // namespace

void export_model(const ExportOptions& options) {
  NewFolder output(options.output);
  const Folder folder = names_classifier(options.model) ? classifier_folder(options) : clip_folder(options);
  std::map<std::string, HostTensor> tensors;
  for (const auto& [name, tensor] : folder.weights) tensors[name] = to_host(tensor);
  write_safetensors(output / folder.weights_name, tensors);
  for (const auto& [name, bytes] : folder.files) write_file_atomically(output / name, bytes);
  output.commit();
  log::info("Wrote ", options.output.string());
}

}  // namespace diptych
