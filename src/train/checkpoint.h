#pragma once

#include "data/source.h"
#include "device/options.h"
#include "formats/value.h"
#include "io/file.h"
#include "params/store.h"

// open_clip's checkpoint dictionary, plus a `diptych` entry. docs/formats.md describes both.
namespace diptych {

// How far a run has come.
struct RunPosition {
  int64_t epoch = 0;    // Completed.
  int64_t samples = 0;  // Trained on since then.
  Position data;
};

// All of a checkpoint but the model.
struct TrainingState {
  RunPosition position;
  int64_t step = 0;  // For readers; a resume works the step out from the position.
  int64_t epoch_samples = 0;
  std::optional<int64_t> seed;
  std::optional<Precision> precision;
  Value optimizer;  // None for a file of bare weights.
  Value scaler;
};

// `description` is what the task records of its model.
Value make_checkpoint(const std::string& run_name, const ParameterStore& parameters, Value::Dict description,
                      const TrainingState& state);

// Takes open_clip's checkpoints and bare weights too. Does not read the tensors; loading the model verifies them.
TrainingState read_training_state(const fs::path& path);

}  // namespace diptych
