#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/tensor_file.h"
#include "models/architecture.h"

namespace diptych {

// A model as the user names it.
struct ModelRequest {
  std::string model;       // A catalogue name, a config .json, local-dir:PATH or hf-hub:REPO.
  std::string pretrained;  // A tag, a file or a folder. Enough alone if it describes itself.
  std::string lora_base;   // The same for the base of a LoRA checkpoint, if it is not where that says.
  std::string cache_dir;
  std::optional<std::string> pretrained_image;  // What a timm tower starts from. Empty for timm's own choice.
  bool needs_text = true;                       // If not, a tokenizer that cannot be followed does no harm.

  // These change the config.
  bool force_quick_gelu = false;
  std::optional<Size> image_size;
  std::optional<int64_t> context_length;
  std::optional<double> patch_dropout;
  std::string language;
  bool custom_text = false;
  bool sigmoid_loss = false;  // Which needs a logit bias, and starts the scale lower.

  // These win over whatever comes with the model.
  std::vector<double> image_mean;
  std::vector<double> image_std;
  std::optional<Interpolation> interpolation;
  std::optional<ResizeMode> resize_mode;
};

// How a file of weights is read.
struct WeightReading {
  Verify verify = Verify::kEverything;  // Less if finding it has compared it with its checksums already.
  bool goes_on_training = false;
};

// A checkpoint to resume, which takes the place of the request's weights.
struct ResumedFile {
  fs::path path;
  WeightReading reading;
};

// What may be changed of a classifier.
struct ClassifierChanges {
  std::optional<double> crop_fraction;
  std::optional<int64_t> pre_logits;  // The width of the tanh layer before the head; 0 for none.
  std::optional<WeightInit> init;
};

}  // namespace diptych
