#pragma once

#include "data/loader.h"
#include "formats/value.h"
#include "models/classifier/config.h"
#include "models/encoder.h"
#include "nn/store.h"

namespace diptych {

// An image encoder and a linear head, under timm's parameter names.
class Classifier : public Module {
 public:
  // Declares the parameters, which have no values yet.
  Classifier(std::string name, ClassifierConfig config, const Runtime& runtime);

  // From what `images_on` gives to [images, classes], in fp32.
  at::Tensor logits(const at::Tensor& pixels, const ImagePass& pass = {}) const;
  at::Tensor logits(const Batch& batch) const { return head_(features(batch)); }
  at::Tensor features(const Batch& batch) const;  // What the head takes.

  const ClassifierConfig& config() const { return config_; }
  ParameterStore& store() { return store_; }
  ImageEncoder& encoder() const { return *encoder_; }
  LayerGroups depth_groups() const;  // The encoder's, with the head.

  // The start of a checkpoint's `diptych` entry.
  Value::Dict describe() const;

  // `options`, set to give this model's pixels.
  LoaderOptions feeding(LoaderOptions options) const;

 private:
  Linear make_head();

  std::string name_;
  ClassifierConfig config_;
  std::unique_ptr<ImageEncoder> encoder_;
  Linear head_;
  ParameterStore store_{*this};
};

}  // namespace diptych
