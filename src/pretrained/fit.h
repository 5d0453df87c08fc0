#pragma once

#include "pretrained/resolve.h"

// What may differ between a model and the weights that it starts from. What still does not fit afterwards is left for
// the strict check to name.
namespace diptych {

// Resizes the table of positions, under `prefix`, of an encoder that was trained as `from` and is now `to`. Weights
// whose table is not of that size are taken to be for square images.
void fit_positions(StateDict& weights, const std::string& prefix, const Outline& from, const Outline& to);

// Gives `weights` the model's names and numbers of positions, and gives a logit bias to whichever of the two has none.
void fit_together(ResolvedModel& model, StateDict& weights);

}  // namespace diptych
