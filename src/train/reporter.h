#pragma once

#include <map>

#include "formats/tensorboard.h"
#include "train/feed.h"
#include "train/run_folder.h"
#include "train/wandb.h"

namespace diptych {

struct StepReport {
  int64_t epoch;
  int64_t index;  // In the epoch, from 0.
  double lr;
  double data_seconds;
  double step_seconds;  // Including the wait for data.
  StepOutput output;
};

// Tells of a run in log lines, results.jsonl, TensorBoard and Weights & Biases. For CLIP it uses open_clip's words.
class Reporter {
 public:
  // `wandb` may be null.
  Reporter(const RunFolder& folder, const RunOptions& options, TaskKind task, const EpochShape& shape, Wandb* wandb);

  void start_epoch(int64_t epoch);
  bool logs_step(int64_t epoch, int64_t index) const;
  void step(const StepReport& report);  // Waits for the device only if it logs.
  void evaluation(int64_t epoch, const Json& metrics);

 private:
  class Mean {
   public:
    // Returns the mean so far.
    double add(double value) { return (sum_ += value) / ++count_; }

   private:
    double sum_ = 0;
    double count_ = 0;
  };

  std::string contrastive_line(const StepReport& report, const Json& scalars, double data_seconds, double step_seconds);
  std::string classifier_line(const StepReport& report, const Json& scalars, double data_seconds,
                              double step_seconds) const;
  void watch_loader(const StepReport& report);
  void add_scalars(const Json& scalars, int64_t step);

  const RunFolder& folder_;
  TaskKind task_;
  int64_t log_every_n_steps_;
  std::optional<TensorBoardWriter> tensorboard_;
  EpochShape shape_;
  Wandb* wandb_;
  Mean data_seconds_;  // Both since the last line.
  Mean step_seconds_;
  std::map<std::string, Mean> losses_;  // Over the epoch's logged steps.

  struct Stretch {
    int64_t steps = 0;
    double seconds = 0;
    double waiting = 0;
  };
  Stretch stretch_;  // Of steps, since the loader was last judged.
  bool loader_is_starting_ = false;
  bool loader_was_named_ = false;  // In this epoch.
};

}  // namespace diptych
