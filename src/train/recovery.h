#pragma once

#include "train/checkpoints/saver.h"
#include "train/run_state.h"

namespace diptych {

// Keeps a run from being lost: to a signal, a failure, a kill or divergence. Every rank calls it alike.
class Recovery {
 public:
  Recovery(RunState& run, Saver& saver, RunFolder& folder) : run_(run), saver_(saver), folder_(folder) {}

  // Runs the training loop. However that ends, saves what it can.
  void guard(const std::function<void()>& loop);

  // For a job that was killed at the end of an epoch. Returns whether the save and the evaluation are still to be done.
  bool finish_interrupted_epoch();

  // From the run's feed. Throws Stopped for a signal, but only once the weights can be saved.
  Feed::MicroBatches fetch();

  // Between these two the weights are not those of the run's position. `start` is the position that the step has left.
  void begin_update() { is_updating_ = true; }
  void end_update(RunPosition start);

  // Looks at the outcomes of the updates so far, which waits for the device. Fails if too many in a row were skipped.
  void judge_updates();
  bool is_in_doubt() const { return skipped_in_a_row_ > 0; }  // Such weights overwrite no checkpoint.

  void save_in_passing(std::vector<int64_t> step_folders, bool latest);
  void save_epoch(bool evaluates);
  void save_progress();

 private:
  void guard_together(const std::function<void()>& loop);
  void try_to_save(const std::exception& cause, bool has_state);
  void note_skipped(const char* what, int64_t step);
  bool has_unsaved_steps() const { return run_.step() > run_.first_step && !saver_.has_saved(run_.step()); }

  RunState& run_;
  Saver& saver_;
  RunFolder& folder_;
  std::vector<RunPosition> unjudged_;       // Where each update started whose outcome has not been looked at.
  std::optional<RunPosition> last_proved_;  // The last state that gave a finite loss and gradient.
  bool is_updating_ = false;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace diptych
