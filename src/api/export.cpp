#include "api/export.h"

#include "base/log.h"
#include "device/transfer.h"
#include "formats/safetensors.h"
#include "models/clip.h"
#include "models/siglip_names.h"
#include "models/weights.h"

namespace diptych {
namespace {

constexpr const char* kConfigFile = "open_clip_config.json";
constexpr const char* kWeightsFile = "open_clip_model.safetensors";

StateDict state_of(const Clip& model) {
  StateDict state = model.parameters().buffers();
  for (const auto& parameter : model.parameters().all()) state[parameter->name()] = parameter->value();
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
  return state_of(*load_clip(start, Runtime()));
}

bool open_clip_can_build(const ModelDescription& model) {
  const Json& vision = model.model_cfg.at("vision_cfg");
  if (model.config.has_batch_norm()) return !vision.value("image_size", Json()).is_array();
  if (!std::holds_alternative<SiglipTowerConfig>(model.config.image)) return true;
  return !vision.contains("timm_model_args") &&
         named_siglip(vision.at("timm_model_name")) == std::get<SiglipTowerConfig>(model.config.image);
}

}  // namespace

void export_model(const ExportOptions& options) {
  if (fs::exists(options.output) && (!fs::is_directory(options.output) || !fs::is_empty(options.output)))
    fail(options.output.string(), " is there already. Give --output a new or an empty folder.");
  const std::unique_ptr<Clip> model = load_clip(resolve_model(options.model), Runtime());
  const ModelDescription& description = model->description();
  const StateDict start = options.blend ? starting_state(description, options) : StateDict();
  std::map<std::string, HostTensor> tensors;
  for (const auto& [name, tensor] : state_of(*model)) {
    const bool blends = options.blend && tensor.is_floating_point();
    tensors[name] = to_host(blends ? start.at(name).lerp(tensor, *options.blend) : tensor);
  }

  make_directories(options.output);
  write_safetensors(options.output / kWeightsFile, tensors);
  if (description.tokenizer_files) {
    for (const auto& [name, bytes] : *description.tokenizer_files) write_file_atomically(options.output / name, bytes);
  }
  const Json config{{"model_cfg", description.model_cfg}, {"preprocess_cfg", preprocess_json(description.preprocess)}};
  write_file_atomically(options.output / kConfigFile, config.dump(2) + "\n");
  log::info("Wrote ", options.output.string());
  if (!open_clip_can_build(description))
    log::warning("Only diptych loads it: open_clip has no config for this image tower");
}

}  // namespace diptych
