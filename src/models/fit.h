#pragma once

#include "models/resolve.h"
#include "params/store.h"

// What may differ between a model and the weights that it starts from.
namespace diptych {

// Gives `state` the model's names and numbers of positions, and gives a logit bias to whichever of the two has none.
// What still does not fit is left for the strict check to name.
void fit_together(ResolvedModel& model, StateDict& state);

// Fails if they differ in more than that. The number of heads, for one, does not show in any shape.
void check_same_towers(const ClipConfig& trained_as, const ClipConfig& config);

// Resizes a table [..., extra + from, width] of `extra` rows and then a grid, as timm and open_clip do.
at::Tensor resize_grid(const at::Tensor& table, int64_t extra, Size from, Size to);

}  // namespace diptych
