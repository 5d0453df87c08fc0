#pragma once

#include "pretrained/lora.h"

namespace diptych {

// Turns a model that has been loaded into one that trains with LoRA: its matrices get adapters, unless they are frozen
// already, and all else is frozen but the record's `trained`.
using Towers = std::map<Tower, std::vector<Module*>>;

// For a new run from the weights in `base`. Returns `record` with what only the model and those files tell.
LoraRecord start_lora(ParameterStore& store, const Towers& towers, LoraRecord record, const std::vector<fs::path>& base,
                      int64_t seed);

// With the adapters that `checkpoint` has.
void resume_lora(ParameterStore& store, const LoraRecord& record, const fs::path& checkpoint);

// The model with its adapters' terms at zero.
Snapshot without_adapters(const ParameterStore& store);

}  // namespace diptych
