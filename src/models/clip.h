#pragma once

#include "data/loader.h"
#include "models/image_tower.h"
#include "models/resolve.h"
#include "models/text_decoder.h"
#include "models/text_tower.h"

namespace diptych {

// open_clip's CLIP, CustomTextCLIP or CoCa, under the same parameter names.
class Clip {
 public:
  // Declares the parameters, which have no values yet.
  Clip(ModelDescription description, const Runtime& runtime);
  Clip(const Clip&) = delete;
  Clip& operator=(const Clip&) = delete;

  // The embeddings have unit length.
  Encoded run_images(const Batch& batch, const ImagePass& pass) const;
  Encoded run_texts(const PackedTokens& tokens) const;
  at::Tensor encode_images(const Batch& batch) const { return run_images(batch, {}).embeddings; }
  at::Tensor encode_texts(const PackedTokens& tokens) const { return run_texts(tokens).embeddings; }

  // What the decoder makes of every token of each caption but its last, and the tokens that follow those.
  struct Decoded {
    at::Tensor hidden;
    std::vector<int32_t> labels;
  };
  Decoded decode(const Encoded& images, const Encoded& texts, const PackedTokens& tokens) const;

  const ModelDescription& description() const { return description_; }
  const ClipConfig& config() const { return description_.config; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  ParameterStore& parameters() { return parameters_; }
  const ParameterStore& parameters() const { return parameters_; }
  const TextTower& text_tower() const { return text_; }
  const TextDecoder* decoder() const { return decoder_.get(); }  // Null unless this is a CoCa.
  Parameter& logit_scale() const { return *logit_scale_; }       // Holds the logarithm.
  Parameter* logit_bias() const { return logit_bias_; }          // May be null.
  void set_recompute(bool recompute);
  void sync_statistics(const Group& group) { visual_->sync_statistics(group); }

  enum class Part : uint8_t { kLogits, kImageTower, kTextTower, kDecoder };
  static Part part_of(const std::string& parameter_name);

  // `options`, set to give this model's pixels and tokens.
  LoaderOptions feeding(LoaderOptions options) const;

 private:
  int place_of(const std::string& parameter_name) const;

  ModelDescription description_;
  Tokenizer tokenizer_;
  ParameterStore parameters_;
  TextTower text_;
  Parameter* logit_scale_;
  Parameter* logit_bias_ = nullptr;
  std::unique_ptr<ImageTower> visual_;
  std::unique_ptr<TextDecoder> decoder_;
};

// The model with its weights. If it has none, they are drawn from `seed`; with no seed either, that is an error.
std::unique_ptr<Clip> load_clip(ResolvedModel model, const Runtime& runtime,
                                std::optional<int64_t> seed = std::nullopt);

}  // namespace diptych
