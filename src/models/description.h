#pragma once

#include <nlohmann/json.hpp>

#include "formats/value.h"
#include "models/config.h"

namespace diptych {

// The versions of the `diptych` entry of a checkpoint, which docs/formats.md describes. Each kind of model is written
// in the oldest that can hold it.
constexpr int64_t kClipCheckpointVersion = 2;
constexpr int64_t kCheckpointVersion = 3;

// Everything about a model but its weights.
struct ModelDescription {
  std::string name;
  Json model_cfg;
  ClipConfig config;  // `model_cfg`, parsed.
  PreprocessConfig preprocess;
};

// The start of a checkpoint's `diptych` entry: its version, and the model.
Value::Dict describe_in_checkpoint(const ModelDescription& description);

// That entry, or null for a file without one. Fails on a version that is newer than this program.
const Value* own_entry(const Value& checkpoint);

std::optional<ModelDescription> description_in_checkpoint(const Value& checkpoint);

}  // namespace diptych
