#pragma once

#include "data/loader.h"
#include "device/options.h"
#include "formats/value.h"
#include "io/file.h"
#include "pretrained/lora.h"
#include "train/tuning/tuning.h"

// open_clip's checkpoint dictionary, plus a `diptych` entry. docs/formats.md describes both.
namespace diptych {

// How far a run has come.
struct RunPosition {
  int64_t epoch = 0;    // Completed.
  int64_t samples = 0;  // Trained on since then.
  DataPosition data;
  int64_t bad_in_epoch = 0;  // Samples that were replaced.
  int64_t bad_in_run = 0;

  bool is_before(const RunPosition& other) const {
    return std::pair(epoch, samples) < std::pair(other.epoch, other.samples);
  }
};

// One evaluation of a run.
struct Trial {
  int64_t epoch = 0;
  double blend = 1;  // The share of the trained weights. The rest is the start's.
  Json metrics = Json::object();
  std::vector<double> outcomes;  // Of each sample, if the measure has such. Higher is better.
};

// What made a checkpoint its run's best.
struct Score {
  std::string measure;
  double value;
  std::optional<int64_t> data;  // The digest of what it was measured on.
  Trial own;
  std::optional<Trial> start;  // If the run was evaluated before its first step.
};

// What a resume keeps unless a flag says otherwise.
struct RunSettings {
  std::optional<double> lr;
  std::optional<int64_t> warmup_steps;
  std::optional<bool> sigmoid_loss;
  int64_t loader_version = kLoaderVersion;
  int64_t batch_size = 0, stages = 0;  // 0 if they were not recorded.
  std::string batch_chosen_for;        // By --batch-size auto: the layout and the memory. Otherwise empty.
  Tuning tuning;
  std::optional<LoraRecord> lora;
};

// All of a checkpoint but the model.
struct TrainingState {
  RunPosition position;
  int64_t step = 0;  // For readers; a resume works the step out from the position.
  int64_t epoch_samples = 0;
  std::optional<int64_t> seed;
  std::optional<Precision> precision;
  RunSettings settings;
  std::optional<Fingerprint> training_data;
  std::string run_id;                     // The name that the run began under.
  std::optional<int64_t> results_before;  // The lines of results.jsonl, if an evaluation was still to add one.
  std::optional<Score> score;
  Value optimizer;  // None for a file of bare weights.
  Value scaler;
  Value average;  // Of the weights, as a state dict. May be None.

  bool has_optimizer() const { return optimizer.is<Value::Dict>(); }
};

// As a checkpoint holds them. The result views `values`, which are laid out as the flat buffers are.
Value::Dict saved_weights(const ParameterStore& parameters, const at::Tensor& values, const StateDict& buffers);

// `description` is what the task records of its model.
Value make_checkpoint(const std::string& run_name, Value::Dict weights, Value::Dict description,
                      const TrainingState& state);

// The same for a model that has taken no steps: its weights and its description, with no epoch and no optimizer.
Value make_model_file(const std::string& run_name, const ParameterStore& parameters, Value::Dict description);

// Takes open_clip's checkpoints and bare weights too. Does not read the tensors; loading the model verifies them.
TrainingState read_training_state(const fs::path& path);

}  // namespace diptych
