#pragma once

#include "data/loader.h"
#include "dist/group.h"
#include "formats/value.h"
#include "models/classifier_resolve.h"
#include "models/resnet.h"
#include "models/vit.h"

namespace diptych {

// A ViT or a ResNet with a linear head, under timm's parameter names.
class Classifier {
 public:
  // Declares the parameters, which have no values yet.
  Classifier(std::string name, ClassifierConfig config, const Runtime& runtime, WeightInit init = WeightInit::kTimm);
  Classifier(const Classifier&) = delete;
  Classifier& operator=(const Classifier&) = delete;

  // From what `images_on` gives to [images, classes], in fp32. With gradients on, BatchNorm is in training mode.
  at::Tensor logits(const at::Tensor& pixels, const Dropout& dropout = {}) const;
  at::Tensor logits(const Batch& batch) const;

  const ClassifierConfig& config() const { return config_; }
  ParameterStore& parameters() { return parameters_; }
  int64_t blocks() const;
  void set_recompute(bool recompute);
  void sync_statistics(const Group& group) { std::get<ResNet>(trunk_).sync_statistics(group); }

  // The start of a checkpoint's `diptych` entry.
  Value::Dict describe() const;

  // `options`, set to give this model's pixels.
  LoaderOptions feeding(LoaderOptions options) const;

 private:
  std::string name_;
  ClassifierConfig config_;
  ParameterStore parameters_;
  std::variant<Vit, ResNet> trunk_;
  Dense head_;
};

// The model with its weights. Whatever it has none for is drawn from `seed`; with no seed, that is an error.
std::unique_ptr<Classifier> load_classifier(ResolvedClassifier model, const Runtime& runtime,
                                            std::optional<int64_t> seed = std::nullopt);

}  // namespace diptych
