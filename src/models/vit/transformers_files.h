#pragma once

#include <map>

#include "models/classifier/config.h"
#include "models/clip/config.h"

// The files of a Hugging Face folder, but for its weights. Each function fails, and says why, for a model that
// Transformers cannot build.
namespace diptych {

using Files = std::map<std::string, std::string>;

Files clip_model_files(const ClipConfig& config, const PreprocessConfig& preprocess);
Files vit_model_files(const ClassifierConfig& config);

}  // namespace diptych
