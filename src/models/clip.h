#pragma once

#include "data/loader.h"
#include "models/image_tower.h"
#include "models/resolve.h"
#include "models/text_tower.h"

namespace diptych {

// open_clip's CLIP model, under the same parameter names.
class Clip {
 public:
  // Declares the parameters, which have no values yet.
  Clip(ModelDescription description, const Runtime& runtime);
  Clip(const Clip&) = delete;
  Clip& operator=(const Clip&) = delete;

  // Both give rows of unit length, [count, embed_dim].
  at::Tensor encode_images(const Batch& batch) const;
  at::Tensor encode_texts(const PackedTokens& tokens) const;

  const ModelDescription& description() const { return description_; }
  Tokenizer tokenizer() const { return Tokenizer(description_.config.text.context_length); }
  ParameterStore& parameters() { return parameters_; }
  const ParameterStore& parameters() const { return parameters_; }
  static bool is_visual(const Parameter& parameter) { return parameter.name().starts_with("visual."); }
  Parameter& logit_scale() const { return *logit_scale_; }  // Holds the logarithm.
  void set_recompute(bool recompute);

  // `options`, set to give this model's pixels and tokens.
  LoaderOptions feeding(LoaderOptions options) const;

 private:
  ModelDescription description_;
  ParameterStore parameters_;
  TextTower text_;
  Parameter* logit_scale_;
  ImageTower visual_;
};

// The model with its weights. If it has none, they are drawn from `seed`; with no seed either, that is an error.
std::unique_ptr<Clip> load_clip(const ResolvedModel& model, const Runtime& runtime,
                                std::optional<int64_t> seed = std::nullopt);

}  // namespace diptych
