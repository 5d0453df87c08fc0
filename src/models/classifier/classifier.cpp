#include "models/classifier/classifier.h"

#include "device/transfer.h"
#include "models/clip/description.h"

namespace diptych {

Classifier::Classifier(std::string name, ClassifierConfig config, const Runtime& runtime)
    : Module(runtime),
      name_(std::move(name)),
      config_(std::move(config)),
      encoder_(config_.encoder->build(child(""), config_.preprocess)),
      head_(make_head()) {}

Linear Classifier::make_head() {
  const Head head = config_.encoder->head(config_.classes.count);
  return {child(head.name),
          {config_.classes.count, config_.outline().features},
          head.weight,
          head.bias,
          Arithmetic::kFloat32};
}

at::Tensor Classifier::logits(const at::Tensor& pixels, const ImagePass& pass) const {
  return head_((*encoder_)(pixels, pass).embeddings);
}

at::Tensor Classifier::features(const Batch& batch) const {
  return (*encoder_)(images_on(batch, runtime().device), {.sizes = batch.own_sizes}).embeddings;
}

LayerGroups Classifier::depth_groups() const {
  LayerGroups groups = encoder_->depth_groups();
  std::ranges::copy(head_.parameters(), std::back_inserter(groups.back()));
  return groups;
}

Value::Dict Classifier::describe() const {
  return {{"format_version", kClassifierCheckpointVersion},
          {"model", name_},
          {"classifier_cfg", to_value(classifier_json(config_))}};
}

LoaderOptions Classifier::feeding(LoaderOptions options) const {
  options.preprocess = config_.outline().feeding(config_.preprocess);
  if (!options.workers) options.workers = default_workers(!runtime().device.is_cpu());
  options.allocate = [device = runtime().device](size_t size) { return allocate_pixels(size, device); };
  return options;
}

}  // namespace diptych
