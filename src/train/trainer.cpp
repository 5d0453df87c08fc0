#include "train/trainer.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/progress.h"

namespace diptych {

void Trainer::train_all(bool evaluate_first) {
  const bool has_steps = run_.step() < run_.last_step;
  if (has_steps) run_on_rank0(run_.group, [this] { folder_.rewind_to(run_.position); });
  run_on_rank0(run_.group, [this] { folder_.start_uploads(); });
  if (recovery_.finish_interrupted_epoch()) save_and_evaluate();
  if (!has_steps) log::warning("Nothing to train: the run is already at step ", run_.steps_of(run_.last_step));
  if (has_steps && evaluate_first && run_.step() == 0 && run_.task.has_evaluation(0, /*is_last=*/false)) {
    // A run that was stopped before its first step may have done so already.
    if (!all_reduce_or(run_.group, folder_.resume_file().results > 0)) evaluate();
  }
  while (run_.step() < run_.last_step) {
    train_epoch();
    const bool is_whole = run_.steps_into_epoch() == run_.data.epoch.steps;
    if (is_whole) run_.close_epoch();
    if (is_whole || run_.is_at_end()) save_and_evaluate();
  }
  recovery_.save_progress();
  if (const int64_t all = run_.data.epoch.steps_in_run; run_.step() < all)
    log::info("Stopped at step ", run_.steps_of(all));
  if (run_.is_at_end()) selection_.conclude();
}

void Trainer::train_epoch() {
  reporter_.start_epoch(run_.position.epoch);
  if (run_.position.samples == 0) run_.position.data = run_.data.source.start(run_.mesh.replicas.size());
  run_.open_feed();
  Progress progress(concat("Epoch ", run_.position.epoch), run_.schedule.total_steps, "steps", run_.scheduler_step());
  while (run_.steps_left() > 0) {
    const Stopwatch watch;
    StepReport report = train_step();
    const bool is_last = run_.steps_left() == 0;
    // That waits for the device, so an accelerator is asked only where it must be. Every rank decides alike.
    if (run_.is_on_cpu() || reporter_.logs_step(report.epoch, report.index) || is_last || recovery_.is_in_doubt())
      recovery_.judge_updates();
    report.step_seconds = watch.seconds();
    reporter_.step(report);
    progress.set(run_.scheduler_step());
    const int64_t step = run_.step();
    recovery_.save_in_passing(saver_.step_folders_at(step, run_.is_at_end()), !is_last && saver_.is_due_at(step));
  }
  run_.feed.reset();
}

StepReport Trainer::train_step() {
  Updater& updater = run_.updater;
  const double lr = run_.skips_schedule ? updater.optimizer().lr() : run_.schedule.at(run_.scheduler_step());
  StepReport report{.epoch = run_.position.epoch, .index = run_.steps_into_epoch(), .lr = lr};
  Feed::MicroBatches input;
  while (!input.is_last) {
    const Stopwatch waiting;
    input = recovery_.fetch();
    report.data_seconds += waiting.seconds();
    if (input.is_first) {
      recovery_.save_in_passing({}, input.save_first);
      run_.start_step();
    }
    report.output = run_.task.forward_backward(input.batches, updater.loss_scale());
  }
  recovery_.begin_update();
  run_.update(report.output, lr);
  recovery_.end_update(std::exchange(run_.position, std::move(input.after)));
  return report;
}

void Trainer::save_and_evaluate() {
  const bool evaluates = run_.is_evaluation_due();
  recovery_.save_epoch(evaluates);
  if (evaluates) evaluate();
}

void Trainer::evaluate() {
  const Json metrics = selection_.evaluate();
  together(run_.group, [&] { reporter_.evaluation(run_.epochs_begun(), metrics); });
  run_.results_before.reset();
}

}  // namespace diptych
