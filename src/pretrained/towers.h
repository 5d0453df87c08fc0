#pragma once

#include "pretrained/resolve.h"

// Towers that were trained on their own: the text model that a config names, and --pretrained-image.
namespace diptych {

// Gives a `model_cfg` that has an `hf_model_name` the config of that model, unless it has it.
void add_text_model_config(Json& model_cfg, const std::string& cache_dir);

// For a run that starts without a CLIP model's weights. Fails unless it finds each tower that is asked for. The image
// tower's weights bring their mean and deviation, unless the config or the flags give those.
void find_tower_weights(ResolvedModel& model, const ModelRequest& request);

// All of a model's weights: those of the towers, and what is drawn from `seed` for the rest.
StateDict with_new_parts(const TowerWeights& towers, const ParameterStore& store, int64_t seed);

}  // namespace diptych
