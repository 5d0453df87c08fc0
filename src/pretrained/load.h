#pragma once

#include "models/classifier/classifier.h"
#include "models/clip/clip.h"
#include "pretrained/resolve.h"

namespace diptych {

// The model with its weights. Whatever it has none for is drawn from `seed`; with no seed, that is an error.
std::unique_ptr<Clip> load_clip(ResolvedModel model, const Runtime& runtime,
                                std::optional<int64_t> seed = std::nullopt);
std::unique_ptr<Classifier> load_classifier(ResolvedClassifier model, const Runtime& runtime,
                                            std::optional<int64_t> seed = std::nullopt);

}  // namespace diptych
