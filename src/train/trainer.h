#pragma once

#include "optim/adamw.h"
#include "optim/grad_scaler.h"
#include "train/checkpoint.h"
#include "train/reporter.h"

namespace diptych {

struct TrainingData {
  const Source& source;
  LoaderOptions loader;
  EpochShape epoch;
};

// The training loop: steps, then a save and an evaluation after each epoch.
class Trainer {
 public:
  // The task's parameters are trainable.
  Trainer(Task& task, const TrainingData& data, const AdamWOptions& adamw, const TrainOptions& options,
          const RunFolder& folder, Reporter& reporter);

  void restore(const TrainingState& state);
  void run();

 private:
  void train_epoch();
  std::vector<Batch> next_batches(Loader& loader);
  StepOutput train_step(const std::vector<Batch>& batches, double lr);

  int64_t steps_into_epoch() const { return position_.samples / data_.epoch.samples_per_step; }
  int64_t step() const { return position_.epoch * data_.epoch.steps + steps_into_epoch(); }
  Value checkpoint() const;
  void save_progress();

  Task& task_;
  TrainingData data_;
  const TrainOptions& options_;
  const RunFolder& folder_;
  Reporter& reporter_;
  Schedule schedule_;
  int64_t last_step_;  // Where this process stops.
  AdamW optimizer_;
  std::optional<GradScaler> scaler_;
  RunPosition position_;
  bool has_unsaved_steps_ = false;
};

}  // namespace diptych
