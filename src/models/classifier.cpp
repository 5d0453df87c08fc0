#include "models/classifier.h"

#include "base/log.h"
#include "device/transfer.h"
#include "formats/value_json.h"
#include "models/description.h"
#include "ops/self_check.h"

namespace diptych {
namespace {

std::variant<Vit, ResNet> declare_trunk(const Scope& scope, const ClassifierConfig& config, WeightInit init) {
  using Trunk = std::variant<Vit, ResNet>;
  if (const auto* vit = std::get_if<VitConfig>(&config.trunk))
    return Trunk(std::in_place_type<Vit>, scope, *vit, config.preprocess, init);
  return Trunk(std::in_place_type<ResNet>, scope, std::get<ResNetConfig>(config.trunk), config.preprocess);
}

Dense declare_head(const Scope& scope, const std::variant<Vit, ResNet>& trunk, int64_t classes, WeightInit init) {
  if (const Vit* vit = std::get_if<Vit>(&trunk))
    return {scope, vit->features(), classes, vit_matrix_init(init, vit->features(), classes)};
  const int64_t features = std::get<ResNet>(trunk).features();
  const Init by_fan_in = Init::by_fan_in(features);
  return {scope, features, classes, by_fan_in, by_fan_in};
}

}  // namespace

Classifier::Classifier(std::string name, ClassifierConfig config, const Runtime& runtime, WeightInit init)
    : name_(std::move(name)),
      config_(std::move(config)),
      parameters_(runtime),
      trunk_(declare_trunk(Scope(parameters_), config_, init)),
      head_(declare_head(Scope(parameters_, head_prefix(config_)), trunk_, config_.classes.count, init)) {}

at::Tensor Classifier::logits(const at::Tensor& pixels, const Dropout& dropout) const {
  if (const Vit* vit = std::get_if<Vit>(&trunk_)) return head_((*vit)(pixels, dropout));
  return head_(dropout(std::get<ResNet>(trunk_)(pixels, dropout.path_scales(Dropout::Site::kMlpBranch))));
}

at::Tensor Classifier::logits(const Batch& batch) const {
  return logits(images_on(batch, parameters_.runtime().device));
}

int64_t Classifier::blocks() const {
  return std::visit([](const auto& trunk) { return trunk.blocks(); }, trunk_);
}

void Classifier::set_recompute(bool recompute) {
  std::visit([&](auto& trunk) { trunk.set_recompute(recompute); }, trunk_);
}

Value::Dict Classifier::describe() const {
  return {
      {"format_version", kCheckpointVersion}, {"model", name_}, {"classifier_cfg", to_value(classifier_json(config_))}};
}

LoaderOptions Classifier::feeding(LoaderOptions options) const {
  options.preprocess = config_.preprocess;
  options.allocate = [device = parameters_.runtime().device](size_t size) { return allocate_pixels(size, device); };
  return options;
}

std::unique_ptr<Classifier> load_classifier(ResolvedClassifier model, const Runtime& runtime,
                                            std::optional<int64_t> seed) {
  if (!seed && model.weights.empty())
    fail_usage("there are no weights for ", model.name, ". Name them with --pretrained.");
  if (model.config.classes.count == 0 || (!seed && !model.new_parts.empty())) {
    fail_usage(model.name, " has no trained head. Give it one with `diptych train --task classify`.");
  }
  ops::check_accelerator(runtime);
  auto classifier = std::make_unique<Classifier>(model.name, model.config, runtime, model.init);
  ParameterStore& parameters = classifier->parameters();
  if (model.weights.empty()) {
    parameters.initialize(seed.value_or(0));
    return classifier;
  }
  for (int64_t part = 0; const std::string& prefix : model.new_parts) {
    parameters.add_initial(model.weights, prefix, seed.value_or(0) ^ part++);
  }
  in_context(concat(model.weights_name, " does not fit the model ", model.name),
             [&] { parameters.load(model.weights); });
  log::info("Loaded ", model.name, " from ", model.weights_name,
            model.new_parts.empty() ? "" : concat(", with a new head for ", model.config.classes.count, " classes"));
  return classifier;
}

}  // namespace diptych
