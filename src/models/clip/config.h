#pragma once

#include "models/architecture.h"
#include "models/open_clip_keys.h"
#include "models/text/config.h"
#include "nn/drop_rates.h"
#include "text/clean.h"

namespace diptych {

struct ClipConfig {
  int64_t embed_dim = 0;
  Architecture::Pointer image;
  Size image_size;
  double patch_dropout = 0;
  TextConfig text;
  DropRates image_drops, text_drops;         // In training.
  std::string tokenizer;                     // A repository, a folder, or kOwnTokenizer. Empty for CLIP's.
  TokenizerOptions tokenizer_options;        // For such a tokenizer.
  std::optional<TransformerConfig> decoder;  // CoCa's.
  int64_t decoder_outputs = 0;               // `text_cfg.vocab_size`, even beside a text model that has its own.
  bool custom_text = false;                  // The text tower's names then start with `text.`.
  double init_logit_scale = 0;
  std::optional<double> init_logit_bias;

  // A text model that sees whole captions would show the decoder each token that it is to predict.
  bool can_caption() const { return decoder && !text.hub; }
  Outline image_outline() const { return image->outline(image_size); }
};

// How SigLIP starts the logits.
constexpr double kSigmoidScale = 10, kSigmoidBias = -10;

// Names the tokenizer that lies beside the config.
constexpr const char* kOwnTokenizer = ".";

// Reads open_clip's `model_cfg`. A key that is unknown, or that asks for something not built, fails by name.
ClipConfig parse_clip_config(const Json& model_cfg);

}  // namespace diptych
