#include "api/jobs.h"
#include "base/log.h"
#include "device/transfer.h"
#include "formats/tensor_file.h"
#include "io/new_folder.h"
#include "models/families.h"
#include "models/open_clip_keys.h"
#include "models/text/hub_config.h"
#include "models/vit/weight_names.h"
#include "onnx/folder.h"
#include "pretrained/load.h"
#include "pretrained/peft.h"

namespace diptych {
namespace {

struct Folder {
  Files files;
  std::string weights_name;
  StateDict weights;
};

StateDict starting_state(const ModelDescription& model, const ExportOptions& options) {
  if (options.start.empty() && !model.start)
    fail_usage("the weights do not say what they started from. Name that with --start.");
  return in_context(options.start.empty() ? "the run's starting weights (name them with --start)" : "--start",
                    [&] { return load_start(model, options.start, options.model.cache_dir); });
}

StateDict blended_state(const Clip& model, const ExportOptions& options) {
  StateDict state = model.store().state();
  if (const std::optional<double> share = options.blend) {
    for (const auto& [name, start] : starting_state(model.description(), options)) {
      if (start.is_floating_point()) state[name] = start.lerp(state.at(name), *share);
    }
  }
  return state;
}

Folder peft_folder(const ExportOptions& options, const fs::path& checkpoint, const ParameterStore& model,
                   StateDict (*renamed)(const StateDict&)) {
  PeftAdapter adapter = as_peft_adapter(checkpoint, model.state(), renamed, options.blend.value_or(1));
  return {{{"adapter_config.json", adapter.config.dump(2) + "\n"}}, "adapter_model.safetensors", adapter.weights};
}

bool open_clip_can_build(const ModelDescription& model) {
  const Json& vision = model.model_cfg.at("vision_cfg");
  const std::string name = vision.value("timm_model_name", Json()).is_string() ? vision.at("timm_model_name") : "";
  if (const std::optional<TimmModel> named = timm_model(name.substr(0, name.find('.')))) {
    const bool takes_any_size = model.config.image_outline().positions.empty();
    return !vision.contains("timm_model_args") && (takes_any_size || named->preprocess.size == model.config.image_size);
  }
  return !model.config.image_outline().has_batch_norm || !vision.value("image_size", Json()).is_array();
}

Folder clip_folder(const ExportOptions& options) {
  if (options.format == ExportFormat::kTimm) fail_usage("--format timm is for classifiers, and this is a CLIP model");
  const ResolvedModel resolved = resolve_model(options.model);
  const std::unique_ptr<Clip> model = load_clip(resolved, Runtime());
  const ModelDescription& description = model->description();
  if (options.format == ExportFormat::kPeft) {
    const bool siglip = is_siglip(description.config);
    siglip ? siglip_model_files(description)
           : clip_model_files(description.config, description.preprocess);  // Or fails.
    return peft_folder(options, resolved.weight_files[0], model->store(),
                       siglip ? to_transformers_siglip : to_transformers);
  }
  const StateDict state = blended_state(*model, options);
  if (options.format == ExportFormat::kTransformers && is_siglip(description.config))
    return {siglip_model_files(description), "model.safetensors", to_transformers_siglip(state)};
  if (options.format == ExportFormat::kTransformers)
    return {clip_model_files(description.config, description.preprocess), "model.safetensors", to_transformers(state)};

  if (!open_clip_can_build(description))
    log::warning("Only diptych loads it: open_clip has no config for this image tower");
  Files files = description.tokenizer_files ? *description.tokenizer_files : Files();
  Json config{{"model_cfg", description.model_cfg}, {"preprocess_cfg", preprocess_json(description.preprocess)}};
  // open_clip fails on a key of `text_cfg` that it does not know, and passes over one at the top.
  if (Json& text = config["model_cfg"]["text_cfg"]; text.contains(kHubConfigKey)) {
    const Json own = text[kHubConfigKey];
    text.erase(kHubConfigKey);
    config[kHubConfigKey] = own;
  }
  files["open_clip_config.json"] = config.dump(2) + "\n";
  return {files, "open_clip_model.safetensors", state};
}

Folder timm_folder(Classifier& model) {
  Json config = classifier_json(model.config());
  config["pretrained_cfg"].erase(kCropRoundsDown);
  const Json& arguments = config.at("model_args");
  const bool has_own_key = std::string(config.at("architecture")).starts_with("vit") &&
                           (arguments.contains("norm_eps") || arguments.contains("representation_size"));
  if (has_own_key || config.at("architecture") == kOpenClipTower)
    log::warning("Only diptych loads it: timm has no config for this encoder");
  if (model.config().classes.names.empty()) config.erase("label_names");
  return {{{"config.json", config.dump(2) + "\n"}}, "model.safetensors", model.store().state()};
}

Folder classifier_folder(const ExportOptions& options) {
  const ResolvedClassifier resolved = resolve_classifier(options.model, {});
  const std::unique_ptr<Classifier> model = load_classifier(resolved, Runtime());
  const ClassifierConfig& config = model->config();
  if (options.format == ExportFormat::kPeft) {
    vit_model_files(config);  // Or fails.
    return peft_folder(options, resolved.weight_files[0], model->store(), to_transformers_vit);
  }
  if (options.format ? options.format == ExportFormat::kTimm : !is_transformers_vit(config)) return timm_folder(*model);
  return {vit_model_files(config), "model.safetensors", to_transformers_vit(model->store().state())};
}

void write_library_folder(const Folder& folder, const NewFolder& output) {
  std::map<std::string, HostTensor> tensors;
  for (const auto& [name, tensor] : folder.weights) tensors[name] = to_host(tensor);
  write_safetensors(output / folder.weights_name, tensors);
  for (const auto& [name, bytes] : folder.files) write_file_atomically(output / name, bytes);
}

}  // namespace

void export_model(const ExportOptions& options) {
  NewFolder output(options.output);
  const bool is_classifier = names_classifier(options.model);
  if (is_classifier && (options.blend || options.format == ExportFormat::kOpenClip))
    fail_usage("--blend and --format open_clip are for CLIP models, and this is a classifier");
  if (options.format != ExportFormat::kOnnx) {
    write_library_folder(is_classifier ? classifier_folder(options) : clip_folder(options), output);
  } else if (is_classifier) {
    onnx::write_folder(*load_classifier(resolve_classifier(options.model, {}), Runtime()), output);
  } else {
    const std::unique_ptr<Clip> model = load_clip(resolve_model(options.model), Runtime());
    if (options.blend) model->store().load(blended_state(*model, options));
    onnx::write_folder(*model, output);
  }
  output.commit();
  log::info("Wrote ", options.output.string());
}

}  // namespace diptych
