#pragma once

#include "optim/updater.h"
#include "train/feed.h"
#include "train/reporter.h"
#include "train/saver.h"

namespace diptych {

// Where a run tells of itself. Only rank 0's write anything.
struct RunOutputs {
  RunFolder& folder;
  Reporter& reporter;
  std::string run_id;
  int64_t scored_data = 0;  // The digest of the data that chooses best.pt.
};

// The training loop: steps, then a save and an evaluation after each epoch. However it ends, it saves what it can.
class Trainer {
 public:
  // The task's parameters are trainable, and the same on every rank.
  Trainer(const Group& group, Task& task, const TrainingData& data, const UpdateRule& rule, const TrainOptions& options,
          RunOutputs outputs);

  // Not a collective.
  void restore(const TrainingState& state);

  void run();

 private:
  void run_together();
  void train_all();
  void finish_interrupted_epoch();
  void train_epoch();
  Feed::MicroBatches fetch(int64_t steps_left);
  StepReport train_step(int64_t steps_left);
  void save_in_passing(std::vector<int64_t> step_folders, bool latest);
  void judge_updates();
  void note_skipped(const char* what, int64_t step);
  [[noreturn]] void fail_diverged(const std::string& symptom);
  void finish_epoch();
  void save_and_evaluate();
  void evaluate_first();
  void evaluate();

  int64_t step_at(const RunPosition& position) const {
    return position.epoch * data_.epoch.steps + position.samples / data_.epoch.samples_per_step;
  }
  int64_t step() const { return step_at(position_); }
  int64_t steps_into_epoch() const { return step() - position_.epoch * data_.epoch.steps; }
  bool is_at_end() const { return step() == data_.epoch.steps_in_run; }
  int64_t epochs_begun() const { return position_.epoch + (position_.samples > 0 ? 1 : 0); }
  std::string steps_of(int64_t total) const {
    return concat(data_.epoch.scheduler_steps(step()), " of ", data_.epoch.scheduler_steps(total));
  }
  bool is_on_cpu() const { return task_.parameters().runtime().device.is_cpu(); }
  Value checkpoint(bool snapshot);
  void save_progress();
  void try_to_save(const std::exception& cause, bool has_state);

  Group group_;
  Task& task_;
  TrainingData data_;
  const TrainOptions& options_;
  RunOutputs outputs_;
  Schedule schedule_;       // In scheduler steps.
  int64_t first_step_ = 0;  // Where this process starts and stops.
  int64_t last_step_;
  Updater updater_;
  at::Tensor snapshot_;  // Of the weights, for each save in turn.
  Saver saver_;
  std::unique_ptr<Feed> feed_;  // Outlives the save that follows a failure: a loader that is hung cannot be ended.
  RunPosition position_;
  std::vector<RunPosition> unjudged_;       // Where each update started whose outcome has not been looked at.
  std::optional<int64_t> results_before_;   // As in TrainingState.
  std::optional<Score> score_;              // While the best state is being saved.
  std::optional<RunPosition> last_proved_;  // The last state that gave a finite loss and gradient.
  bool is_updating_ = false;                // The weights are not those of `position_`.
  int64_t skipped_in_a_row_ = 0;            // While there are any, the weights are in doubt and overwrite nothing.
};

}  // namespace diptych
