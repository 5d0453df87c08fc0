#pragma once

#include "pretrained/lora.h"

namespace diptych {

// What PEFT keeps in adapter_config.json and adapter_model.safetensors.
struct PeftAdapter {
  Json config;
  StateDict weights;
};

// The adapters of a LoRA checkpoint, at that `share` of their strength. `model` is all of its weights, and `renamed`
// gives views of them under Transformers' names. Fails for any other file.
PeftAdapter as_peft_adapter(const fs::path& checkpoint, const StateDict& model, StateDict (*renamed)(const StateDict&),
                            double share);

}  // namespace diptych
