#pragma once

#include "models/architecture.h"
#include "models/open_clip_keys.h"
#include "models/text/config.h"
#include "text/clean.h"

namespace diptych {

struct ClipConfig {
  int64_t embed_dim = 0;
  Architecture::Pointer image;
  Size image_size;
  double patch_dropout = 0;
  TextConfig text;
  std::string tokenizer;                     // A repository, a folder, or kOwnTokenizer. Empty for CLIP's.
  TokenizerOptions tokenizer_options;        // For such a tokenizer.
  std::optional<TransformerConfig> decoder;  // CoCa's.
  bool custom_text = false;                  // The text tower's names then start with `text.`.
  double init_logit_scale = 0;
  std::optional<double> init_logit_bias;

  Outline image_outline() const { return image->outline(image_size); }
};

// How SigLIP starts the logits.
constexpr double kSigmoidScale = 10, kSigmoidBias = -10;

// Names the tokenizer that lies beside the config.
constexpr const char* kOwnTokenizer = ".";

// Reads open_clip's `model_cfg`. A key that is unknown, or that asks for something not built, fails by name.
ClipConfig parse_clip_config(const Json& model_cfg);

}  // namespace diptych
