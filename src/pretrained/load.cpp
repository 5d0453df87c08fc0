#include "pretrained/load.h"

#include "base/log.h"
#include "ops/checks/self_check.h"
#include "pretrained/origin.h"
#include "pretrained/towers.h"
#include "pretrained/weights.h"

namespace diptych {
namespace {

// The number of heads, for one, does not show in any shape.
void check_same_towers(ClipConfig trained, const ClipConfig& config) {
  trained.text.context_length = config.text.context_length;
  if (!trained.image->is_same(*config.image) || trained.text != config.text || trained.decoder != config.decoder)
    fail("it was trained with another config. Leave --model out to use its own.");
}

}  // namespace

std::unique_ptr<Clip> load_clip(ResolvedModel model, const Runtime& runtime, std::optional<int64_t> seed) {
  const std::string name = model.description.name;
  ops::check_accelerator(runtime);
  if (model.weight_files.empty()) {
    if (!seed) fail_usage("there are no weights for ", name, ". Name a tag or a file with --pretrained.");
    auto clip = std::make_unique<Clip>(model.description, runtime);
    if (model.towers.files.empty()) {
      clip->store().initialize(*seed);
    } else {
      in_context(concat("the weights of the towers do not fit the model ", name),
                 [&] { clip->store().load(with_new_parts(model.towers, clip->store(), *seed)); });
    }
    return clip;
  }
  const std::string weights = model.weight_files[0].string();
  StateDict state = read_clip_weights(model.weight_files, model.reading);
  const std::string misfit = concat(weights, " does not fit the model ", name);
  in_context(misfit, [&] { fit_together(model, state); });
  auto clip = std::make_unique<Clip>(model.description, runtime);
  in_context(misfit, [&] {
    clip->store().load(state);
    if (model.trained_as) check_same_towers(*model.trained_as, clip->config());
  });
  log::info("Loaded ", name, " from ", weights);
  return clip;
}

StateDict load_start(const ModelDescription& model, const std::string& source, const std::string& cache_dir) {
  const std::string found = source.empty() && model.start ? model.start->source : source;
  const std::vector<fs::path> files =
      find_weight_files({.model = model.name, .pretrained = found, .cache_dir = cache_dir});
  if (model.start && fingerprint_of(files) != model.start->fingerprint) {
    if (source.empty()) fail(found, " has changed since the run started from it");
    log::warning(source, " is not what the run started from");
  }
  ResolvedModel start{.description = model, .weight_files = files};
  if (model.start) start.trained_as.emplace(model.config).image_size = model.start->image_size;
  return load_clip(start, Runtime())->store().state();
}

std::unique_ptr<Classifier> load_classifier(ResolvedClassifier model, const Runtime& runtime,
                                            std::optional<int64_t> seed) {
  if (!seed && model.weight_files.empty())
    fail_usage("there are no weights for ", model.name, ". Name them with --pretrained.");
  if (model.config.classes.count == 0 || (!seed && !model.new_parts.empty())) {
    fail_usage(model.name, " has no trained head. Give it one with `diptych train --task classify`.");
  }
  ops::check_accelerator(runtime);
  auto classifier = std::make_unique<Classifier>(model.name, model.config, runtime);
  ParameterStore& store = classifier->store();
  if (model.weight_files.empty()) {
    store.initialize(seed.value_or(0));
    return classifier;
  }
  for (int64_t part = 0; const std::string& prefix : model.new_parts) {
    const auto is_new = [&](const Parameter& parameter) { return parameter.name().starts_with(prefix); };
    store.add_initial(model.weights, is_new, seed.value_or(0) ^ part++);
  }
  const std::string weights = model.weight_files[0].string();
  in_context(concat(weights, " does not fit the model ", model.name), [&] { store.load(model.weights); });
  log::info("Loaded ", model.name, " from ", weights,
            model.new_parts.empty() ? "" : concat(", with a new head for ", model.config.classes.count, " classes"));
  return classifier;
}

}  // namespace diptych
