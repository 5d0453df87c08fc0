#pragma once

#include "optim/updater.h"
#include "train/feed.h"
#include "train/options.h"

namespace diptych {

// A run in progress: what its steps change, and its checkpoints hold.
struct RunState {
  // The task's parameters are trainable.
  RunState(Task& task, const TrainingData& data, const UpdateRule& rule, const OptimizerOptions& optimizer,
           const ScheduleOptions& options, RunSettings settings);

  void restore(const TrainingState& state);  // Not a collective.
  Value checkpoint(const std::string& run_name, const std::string& run_id, bool snapshot);
  void open_feed() { feed = std::make_unique<Feed>(mesh, data, position, steps_left()); }
  void close_epoch();

  // The micro-batches of a step go through the task between these two.
  void start_step() {
    task.parameters().clear_grads();
    task.start_step(step());
  }
  void update(const StepOutput& output, double lr) {
    updater.update(output.loss(), lr);
    task.after_update();
    const ParameterStore& store = task.parameters();
    if (average)
      average->move_towards(store.flat_values(), store.buffers(), 1 - settings.tuning.average.decay_at(step()));
  }

  int64_t step_at(const RunPosition& at) const {
    return at.epoch * data.epoch.steps + at.samples / data.epoch.samples_per_step;
  }
  int64_t step() const { return step_at(position); }
  int64_t scheduler_step() const { return data.epoch.scheduler_steps(step()); }
  int64_t steps_into_epoch() const { return step() - position.epoch * data.epoch.steps; }
  int64_t steps_left() const { return std::min(data.epoch.steps - steps_into_epoch(), last_step - step()); }
  int64_t epochs_begun() const { return position.epoch + (position.samples > 0 ? 1 : 0); }
  bool is_at_end() const { return step() == data.epoch.steps_in_run; }
  bool is_evaluation_due() const { return task.has_evaluation(epochs_begun(), is_at_end()); }
  bool is_on_cpu() const { return task.parameters().runtime().device.is_cpu(); }
  std::string steps_of(int64_t all) const { return concat(scheduler_step(), " of ", data.epoch.scheduler_steps(all)); }

  const Mesh mesh;
  const Group group;  // All ranks.
  Task& task;
  const TrainingData data;
  const Schedule schedule;  // In scheduler steps.
  const bool skips_schedule;
  int64_t first_step = 0;  // Where this process starts and stops.
  const int64_t last_step;
  Updater updater;
  RunPosition position;
  RunSettings settings;
  std::optional<Snapshot> average;        // Of the weights.
  std::optional<int64_t> results_before;  // As in TrainingState.
  struct Best {
    Score score;
    bool is_resumable;
  };
  std::optional<Best> best;               // While the best state is being saved.
  at::Tensor host_weights, host_average;  // The snapshots of each save in turn.
  std::unique_ptr<Feed> feed;             // Outlives the save that follows a failure: a hung loader cannot be ended.
};

}  // namespace diptych
