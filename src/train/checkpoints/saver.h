#pragma once

#include <future>

#include "base/stopwatch.h"
#include "dist/group.h"
#include "train/run_folder.h"

namespace diptych {

// Decides which files a state goes to, and has rank 0 write them on a thread. Every rank calls it alike.
class Saver {
 public:
  // Called on every rank. Gives the checkpoint on rank 0, or everywhere if ranks divide the model and must fetch it
  // together. A `snapshot` is one that training may go on beside.
  using MakeCheckpoint = std::function<Value(bool snapshot)>;

  struct Request {
    int64_t step;
    bool latest = false;
    std::optional<int64_t> numbered;
    bool best = false;
    std::vector<int64_t> step_folders;  // The N of each `step_N`.
    bool keeps_others = false;          // Whatever --delete-previous-checkpoint says.
    bool in_background = false;
  };

  Saver(Group group, const RunFolder& folder, const RunOptions& options, int64_t device_iterations,
        double stall_seconds, bool is_divided, MakeCheckpoint make);

  // What the options ask for at the end of an epoch. A latest one that is there must not go stale, since job scripts
  // resume from it by name.
  Request for_epoch(int64_t step, int64_t epoch, bool is_last) const;

  // A folder is named after the step that was just taken, counted from 0. The last is also named after their number.
  std::vector<int64_t> step_folders_at(int64_t step, bool is_last) const;

  bool is_due_at(int64_t step) const {
    return options_.every_n_steps > 0 && step % (options_.every_n_steps * device_iterations_) == 0;
  }

  // By rank 0's clock. Not a collective. Fails if the last write has.
  bool is_overdue() const;

  // Waits for the last write first. A failure is an AgreedError.
  void save(Request request);
  void wait();

  bool keeps_least() const { return options_.keeps_least; }
  bool has_saved(int64_t step) const { return saved_step_ == step; }
  bool has_saved_latest(int64_t step) const { return latest_step_ == step; }

  // From now on rank 0 does without the others.
  void go_on_alone() { group_ = {}; }

 private:
  CheckpointFolder::Write prepare(const Request& request) const;

  Group group_;
  const RunFolder& folder_;
  SaveOptions options_;
  int64_t device_iterations_;
  bool keeps_logs_;
  double seconds_to_write_;
  bool is_divided_;
  MakeCheckpoint make_;
  std::optional<int64_t> saved_step_;
  std::optional<int64_t> latest_step_;
  Stopwatch since_saved_;  // To the run's own folder, which is what it resumes from.
  Stopwatch since_write_began_;
  std::shared_future<void> writing_;
};

}  // namespace diptych
