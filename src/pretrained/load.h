#pragma once

#include "models/classifier/classifier.h"
#include "models/clip/clip.h"
#include "pretrained/resolve.h"

namespace diptych {

// The model with its weights. Whatever it has none for is drawn from `seed`; with no seed, that is an error.
std::unique_ptr<Clip> load_clip(ResolvedModel model, const Runtime& runtime,
                                std::optional<int64_t> seed = std::nullopt);

// The weights that the run of `model` began with, fitted to it as they were then. If `source` is not empty, it names
// them in the place of the model's own record.
StateDict load_start(const ModelDescription& model, const std::string& source, const std::string& cache_dir);
std::unique_ptr<Classifier> load_classifier(ResolvedClassifier model, const Runtime& runtime,
                                            std::optional<int64_t> seed = std::nullopt);

// What may differ between a model and the weights that it starts from. What still does not fit afterwards is left for
// the strict check to name.

// Resizes the table of positions, under `prefix`, of an encoder that was trained as `from` and is now `to`. Weights
// whose table is not of that size are taken to be for square images.
void fit_positions(StateDict& weights, const std::string& prefix, const Outline& from, const Outline& to,
                   bool antialias = true);

// Gives `weights` the model's names and numbers of positions, and gives a logit bias to whichever of the two has none.
void fit_together(ResolvedModel& model, StateDict& weights);

}  // namespace diptych
