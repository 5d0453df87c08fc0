#pragma once

#include "data/loader.h"
#include "models/clip/description.h"
#include "models/clip/locks.h"
#include "models/text/decoder.h"
#include "models/text/tower.h"
#include "nn/store.h"

namespace diptych {

// The size of a model as papers and open_clip state it: a forward pass over every token of one image and of one full
// context, with two operations for each multiply-add of a matrix product. diptych performs fewer.
struct ModelCost {
  int64_t image_parameters = 0;
  int64_t text_parameters = 0;  // With the logit scale, and CoCa's decoder.
  double image_operations = 0;
  double text_operations = 0;
};

// Two encoders and a scale: open_clip's CLIP, CustomTextCLIP or CoCa, under the same parameter names.
class Clip : public Module {
 public:
  // Declares the parameters, which have no values yet.
  Clip(ModelDescription description, const Runtime& runtime);

  // The embeddings have unit length.
  Encoded run_images(const Batch& batch, ImagePass pass) const;
  Encoded run_texts(const PackedTokens& tokens, const Dropout& dropout = {}) const;
  at::Tensor encode_images(const Batch& batch) const { return run_images(batch, {}).embeddings; }
  at::Tensor encode_texts(const PackedTokens& tokens) const { return run_texts(tokens).embeddings; }

  // The same for a trace. See `ImageEncoder` and `TextTower`.
  at::Tensor encode_pixels(const at::Tensor& pixels) const;
  at::Tensor encode_padded(const at::Tensor& ids) const;

  // What the decoder makes of every token of each caption but its last, and the tokens that follow those.
  struct Decoded {
    at::Tensor hidden;
    std::vector<int32_t> labels;
  };
  Decoded decode(const Encoded& images, const Encoded& texts, const PackedTokens& tokens) const;

  const ModelDescription& description() const { return description_; }
  const ClipConfig& config() const { return description_.config; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  ParameterStore& store() { return store_; }
  const ParameterStore& store() const { return store_; }
  const ImageEncoder& image_encoder() const { return *image_; }
  const TextTower& text_encoder() const { return *text_; }
  const TextDecoder* decoder() const { return config().can_caption() ? decoder_.get() : nullptr; }
  Parameter& logit_scale() const { return *logit_scale_; }  // Holds the logarithm.
  Parameter* logit_bias() const { return logit_bias_; }     // May be null.

  ModelCost cost() const;
  void freeze(const Locks& locks);

  // The modules that LoRA counts as a tower. A CoCa's decoder goes with its text tower.
  std::vector<Module*> parts_of(Tower tower) const;

  // `options`, set to give this model's pixels and tokens.
  LoaderOptions feeding(LoaderOptions options) const;

 private:
  ModelDescription description_;
  Tokenizer tokenizer_;
  std::unique_ptr<ImageEncoder> image_;
  std::unique_ptr<TextTower> text_;
  std::unique_ptr<TextDecoder> decoder_;
  Parameter* logit_scale_;
  Parameter* logit_bias_ = nullptr;
  ParameterStore store_{*this};
};

// What the names of the image encoder's parameters start with.
constexpr const char* kImagePrefix = "visual.";

// `weights`, whose text encoder has no prefix, under the names of a model of that config.
StateDict with_text_prefix(const StateDict& weights, const ClipConfig& config);

}  // namespace diptych
