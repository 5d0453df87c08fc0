#include "train/recovery.h"

#include "base/log.h"
#include "base/signals.h"

namespace diptych {

void Recovery::guard(const std::function<void()>& loop) try {
  defer_stop_signals();
  guard_together(loop);
} catch (const Stopped&) {
  throw;
} catch (const AgreedError&) {
  throw;
} catch (const std::exception& error) {
  saver_.go_on_alone();
  // An accelerator may have an update queued behind an all-reduce that will now never end, or end with garbage.
  const bool is_sound = !is_updating_ && (run_.is_on_cpu() || run_.group.size() == 1);
  if (run_.group.is_rank0()) try_to_save(error, is_sound && !run_.task.parameters().is_divided());
  throw;
}

void Recovery::guard_together(const std::function<void()>& loop) try { loop(); } catch (const Stopped& stopped) {
  saver_.save({.step = run_.step(), .latest = !is_in_doubt() && !saver_.has_saved_latest(run_.step())});
  saver_.wait();
  log::info("Stopped by signal ", stopped.status() - 128, " at step ", run_.steps_of(run_.data.epoch.steps_in_run));
  throw;
} catch (const AgreedError& error) {
  try_to_save(error, /*has_state=*/true);
  throw;
}

// The first failure is the one to end with.
void Recovery::try_to_save(const std::exception& cause, bool has_state) try {
  if (has_state) judge_updates();
  if (has_state && !is_in_doubt()) save_progress();
  saver_.wait();
} catch (const AgreedError& error) {
  if (std::string_view(error.what()) != cause.what()) log::warning("The last steps were not saved: ", error.what());
} catch (const std::bad_alloc&) {
  if (run_.group.size() > 1) throw;
  log::warning("The last steps were not saved, for lack of memory");
  saver_.wait();
} catch (const c10::Error& error) {
  if (run_.group.size() > 1) throw;
  log::warning("The last steps were not saved, since the device has failed: ", describe(error));
  saver_.wait();
}

// The kill may have come between an epoch's two files, or before its evaluation was recorded.
bool Recovery::finish_interrupted_epoch() {
  const std::optional<int64_t> before = std::exchange(run_.results_before, std::nullopt);
  if (run_.steps_into_epoch() >= run_.data.epoch.steps) {
    run_.close_epoch();
    return true;
  }
  const RunPosition& position = run_.position;
  if (run_.step() == 0 || (position.samples > 0 && !run_.is_at_end())) return false;
  const std::optional<int64_t> results = folder_.resume_file().results;
  if (all_reduce_or(run_.group, before && results && *results <= *before) && run_.is_evaluation_due()) {
    log::info("Finishing the evaluation after epoch ", run_.epochs_begun());
    return true;
  }
  if (position.samples > 0) return false;
  const fs::path numbered = folder_.checkpoints().numbered(position.epoch);
  if (all_reduce_or(run_.group, folder_.resumes_itself() && !fs::exists(numbered))) {
    const Saver::Request request = saver_.for_epoch(run_.step(), position.epoch, run_.is_at_end());
    saver_.save({.step = run_.step(), .numbered = request.numbered});
  }
  return false;
}

Feed::MicroBatches Recovery::fetch() {
  const auto wants_save = [this] { return saver_.is_overdue(); };
  try {
    return run_.feed->next(wants_save, is_in_doubt() ? Signals::kLeft : Signals::kHeeded);
  } catch (const Stopped&) {
    judge_updates();
    if (!is_in_doubt()) throw;
    run_.open_feed();  // The old one dropped a step.
  }
  return run_.feed->next(wants_save, Signals::kLeft);
}

void Recovery::end_update(RunPosition start) {
  unjudged_.push_back(std::move(start));
  is_updating_ = false;
}

void Recovery::judge_updates() {
  const std::vector<RunPosition> starts = std::exchange(unjudged_, {});
  const std::vector<Updater::Outcome> outcomes = run_.updater.take_outcomes();
  for (size_t i = 0; i < starts.size(); ++i) {
    if (outcomes[i] == Updater::Outcome::kLossNotFinite) note_skipped("loss", run_.step_at(starts[i]));
    if (outcomes[i] == Updater::Outcome::kGradientNotFinite) note_skipped("gradient", run_.step_at(starts[i]));
    if (outcomes[i] != Updater::Outcome::kTaken) continue;
    skipped_in_a_row_ = 0;
    last_proved_ = starts[i];
  }
}

void Recovery::note_skipped(const char* what, int64_t step) {
  constexpr int64_t kMostSkipsInARow = 5;
  const std::string symptom = concat(what, " is not finite at step ", run_.data.epoch.scheduler_steps(step));
  log::warning("The ", symptom, ", so its update is skipped");
  if (++skipped_in_a_row_ < (step + 1 == run_.last_step ? 2 : kMostSkipsInARow)) return;
  // The run has diverged. An update that went wrong shows only a step later, and a save may have come between.
  saver_.wait();
  std::string kept;
  if (last_proved_) run_on_rank0(run_.group, [&] { kept = folder_.fall_back_to(*last_proved_); });
  throw AgreedError(concat("the ", symptom, ", and ", skipped_in_a_row_, " updates in a row were skipped. ",
                           kept.empty() ? "" : concat("The last good checkpoint is ", kept, ". "),
                           "Try a lower --lr or --grad-clip-norm 1."),
                    1);
}

void Recovery::save_in_passing(std::vector<int64_t> step_folders, bool latest) {
  if (step_folders.empty() && !latest) return;
  judge_updates();
  saver_.save({.step = run_.step(),
               .latest = latest && has_unsaved_steps() && !is_in_doubt(),
               .step_folders = std::move(step_folders),
               .in_background = true});
}

// After an epoch, or where the run ends inside one. The save is whole before an evaluation starts, so one that fails
// loses nothing.
void Recovery::save_epoch(bool evaluates) {
  if (evaluates && folder_.is_kept()) run_.results_before = folder_.checkpoints().count_results();
  Saver::Request request{.step = run_.step(), .latest = true};
  if (run_.position.samples == 0) request = saver_.for_epoch(run_.step(), run_.position.epoch, run_.is_at_end());
  request.latest = !is_in_doubt() && (request.latest || (evaluates && !request.numbered));
  request.keeps_others = is_in_doubt();
  request.in_background = !evaluates && run_.step() < run_.last_step;
  saver_.save(request);
}

void Recovery::save_progress() {
  saver_.save({.step = run_.step(), .latest = has_unsaved_steps()});
  saver_.wait();
}

}  // namespace diptych
