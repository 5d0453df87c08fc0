#pragma once

#include <nlohmann/json.hpp>

#include "formats/value.h"
#include "models/clip/config.h"
#include "text/saved_tokenizer.h"
#include "text/tokenizer.h"

namespace diptych {

// The versions of the `diptych` entry of a checkpoint, which docs/formats.md describes. Each kind of model is written
// in the oldest that can hold it.
constexpr int64_t kClipCheckpointVersion = 2;
constexpr int64_t kClassifierCheckpointVersion = 3;
constexpr int64_t kLoraCheckpointVersion = 4;  // Of either kind.

// The weights that a run began with.
struct StartingWeights {
  std::string source;       // `hf-hub:REPO`, or the absolute path of a file or a folder.
  std::string fingerprint;  // See `fingerprint_of`.
  Size image_size;          // That they were taken to be for.
};

// Everything about a model but its weights.
struct ModelDescription {
  std::string name;
  Json model_cfg;
  ClipConfig config;  // `model_cfg`, parsed.
  PreprocessConfig preprocess;
  std::shared_ptr<const TokenizerFiles> tokenizer_files;  // If the config names a tokenizer, and it was fetched.
  bool checks_tokenizer = false;                          // It is new from a folder, and texts will be encoded.
  std::optional<StartingWeights> start;
};

// Without its files, a tokenizer that the config names is only good for padding.
Tokenizer make_tokenizer(const ModelDescription& description);

// The start of a checkpoint's `diptych` entry: its version, and the model.
Value::Dict describe_in_checkpoint(const ModelDescription& description);

// That entry, or null for a file without one. Fails on a version that is newer than this program.
const Value* own_entry(const Value& checkpoint);

ModelDescription description_in_entry(const Value& entry);

}  // namespace diptych
