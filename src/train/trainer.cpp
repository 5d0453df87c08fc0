#include "train/trainer.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/progress.h"
#include "base/signals.h"
#include "device/transfer.h"
#include "dist/watch.h"
#include "ops/reductions.h"
#include "train/best.h"

namespace diptych {
namespace {

constexpr int64_t kMostSkipsInARow = 5;

Schedule make_schedule(const ScheduleOptions& options, double peak, const EpochShape& shape) {
  const int64_t total = shape.scheduler_steps(shape.steps_in_run);
  const std::optional<double> share = options.warmup_fraction;
  return {.decay = options.decay,
          .peak = peak,
          .warmup_steps = share ? std::lround(*share * static_cast<double>(total)) : options.warmup,
          .total_steps = total,
          .cooldown_steps = options.cooldown_epochs.value_or(0) * shape.scheduler_steps(shape.steps),
          .cooldown_end = options.cooldown_end,
          .cooldown_power = options.cooldown_power};
}

}  // namespace

Trainer::Trainer(const Group& group, Task& task, const TrainingData& data, const UpdateRule& rule,
                 const TrainOptions& options, RunOutputs outputs)
    : group_(group),
      task_(task),
      data_(data),
      options_(options),
      outputs_(std::move(outputs)),
      schedule_(make_schedule(options.schedule, rule.lr, data.epoch)),
      last_step_(data.epoch.device_iterations *
                 std::min(schedule_.total_steps, options.schedule.stop_after_steps.value_or(INT64_MAX))),
      updater_(task.parameters(), rule, options.optimizer.grad_clip_norm, options.optimizer.sharded ? group : Group()),
      saver_(group, outputs_.folder, options, [this](bool snapshot) { return checkpoint(snapshot); }) {
  if (!options.schedule.skip && schedule_.warmup_steps > schedule_.total_steps) {
    log::warning("The warm-up (", schedule_.warmup_steps, " steps) is longer than the run (", schedule_.total_steps,
                 "), so the rate never reaches --lr. Lower --warmup.");
  }
}

void Trainer::restore(const TrainingState& state) {
  Optimizer& optimizer = updater_.optimizer();
  position_ = state.position;
  first_step_ = step();
  results_before_ = state.results_before;
  if (state.optimizer.is<Value::Dict>()) {
    in_context("the optimizer's state does not fit", [&] { optimizer.restore(state.optimizer); });
  } else {
    log::warning("The checkpoint has no optimizer state, so the optimizer starts afresh");
  }
  if (auto& scaler = updater_.scaler(); scaler && state.scaler.find("scale") != nullptr) scaler->restore(state.scaler);
  if (options_.schedule.skip && optimizer.lr() != schedule_.peak) {
    log::warning("With --skip-scheduler the rate stays the checkpoint's ", optimizer.lr(),
                 ", as in open_clip, and is not --lr. For another, use --lr-scheduler const.");
  }
  if (position_.samples == 0) return;
  if (state.epoch_samples != data_.epoch.samples) {
    log::warning("The checkpoint stopped in an epoch of ", state.epoch_samples, " samples, and one now has ",
                 data_.epoch.samples, ". The rest of this epoch may repeat or miss some.");
  }
  if (steps_into_epoch() >= data_.epoch.steps) {
    log::warning("Less than a step is left of the checkpoint's epoch, so it ends here");
    return;
  }
  if (state.seed != options_.seed) {
    fail("it stopped in mid-epoch, and the rest of that epoch needs its --seed ", state.seed.value_or(0));
  }
  position_.data = data_.source.adapt(position_.data, group_.size(), options_.seed, position_.epoch);
}

void Trainer::run() try {
  defer_stop_signals();
  run_together();
} catch (const Stopped&) {
  throw;
} catch (const AgreedError&) {
  throw;
} catch (const std::exception& error) {
  saver_.go_on_alone();
  // An accelerator may have an update queued behind an all-reduce that will now never end, or end with garbage.
  const bool has_state = !updater_.optimizer().is_sharded() && !is_updating_ && (is_on_cpu() || group_.size() == 1);
  if (group_.is_rank0()) try_to_save(error, has_state);
  throw;
}

void Trainer::run_together() try { train_all(); } catch (const Stopped& stopped) {
  saver_.save({.step = step(), .latest = skipped_in_a_row_ == 0 && !saver_.has_saved_latest(step())});
  saver_.wait();
  log::info("Stopped by signal ", stopped.status() - 128, " at step ", steps_of(data_.epoch.steps_in_run));
  throw;
} catch (const AgreedError& error) {
  try_to_save(error, /*has_state=*/true);
  throw;
}

void Trainer::train_all() {
  const bool has_steps = step() < last_step_;
  if (has_steps) run_on_rank0(group_, [this] { outputs_.folder.rewind_to(position_); });
  run_on_rank0(group_, [this] { outputs_.folder.start_uploads(); });
  finish_interrupted_epoch();
  if (has_steps) evaluate_first();
  if (!has_steps) log::warning("Nothing to train: the run is already at step ", steps_of(last_step_));
  while (step() < last_step_) {
    train_epoch();
    if (steps_into_epoch() == data_.epoch.steps) {
      finish_epoch();
    } else if (is_at_end()) {
      save_and_evaluate();
    }
  }
  save_progress();
  if (step() < data_.epoch.steps_in_run) log::info("Stopped at step ", steps_of(data_.epoch.steps_in_run));
}

// A job may have been killed between an epoch's two files, or before its evaluation was recorded.
void Trainer::finish_interrupted_epoch() {
  const std::optional<int64_t> before = std::exchange(results_before_, std::nullopt);
  if (steps_into_epoch() >= data_.epoch.steps) {
    finish_epoch();
    return;
  }
  if (step() == 0 || (position_.samples > 0 && !is_at_end())) return;
  const RunFolder& folder = outputs_.folder;
  const std::optional<int64_t> results = folder.resume_file().results;
  if (all_reduce_or(group_, before && results && *results <= *before) &&
      task_.has_evaluation(epochs_begun(), is_at_end())) {
    log::info("Finishing the evaluation after epoch ", epochs_begun());
    save_and_evaluate();
  } else if (position_.samples == 0 &&
             all_reduce_or(group_,
                         folder.resumes_itself() && !fs::exists(folder.checkpoints().numbered(position_.epoch)))) {
    const Saver::Request request = saver_.for_epoch(step(), position_.epoch, is_at_end());
    saver_.save({.step = step(), .numbered = request.numbered});
  }
}

void Trainer::train_epoch() {
  outputs_.reporter.start_epoch(position_.epoch);
  if (position_.samples == 0) position_.data = data_.source.start(group_.size());
  const int64_t steps = std::min(data_.epoch.steps - steps_into_epoch(), last_step_ - step());
  feed_ = std::make_unique<Feed>(group_, data_, options_, position_, steps);
  Progress progress(concat("Epoch ", position_.epoch), schedule_.total_steps, "steps", data_.epoch.scheduler_steps(step()));
  for (int64_t left = steps; left > 0; --left) {
    const Stopwatch watch;
    StepReport report = train_step(left);
    // That waits for the device, so an accelerator is asked only where it must be. Every rank decides alike.
    if (is_on_cpu() || outputs_.reporter.logs_step(report.epoch, report.index) || left == 1 || skipped_in_a_row_ > 0)
      judge_updates();
    report.step_seconds = watch.seconds();
    outputs_.reporter.step(report);
    progress.set(data_.epoch.scheduler_steps(step()));
    save_in_passing(saver_.step_folders_at(step(), is_at_end()), left > 1 && saver_.is_due_at(step()));
  }
  feed_.reset();
}

StepReport Trainer::train_step(int64_t steps_left) {
  const double lr = options_.schedule.skip ? updater_.optimizer().lr() : schedule_.at(data_.epoch.scheduler_steps(step()));
  StepReport report{.epoch = position_.epoch, .index = steps_into_epoch(), .lr = lr};
  Feed::MicroBatches input;
  while (!input.is_last) {
    const Stopwatch waiting;
    input = fetch(steps_left);
    report.data_seconds += waiting.seconds();
    if (input.is_first) {
      save_in_passing({}, input.save_first);
      task_.parameters().clear_grads();
      task_.start_step(step());
    }
    report.output = task_.forward_backward(input.batches, updater_.loss_scale());
  }
  is_updating_ = true;
  updater_.update(report.output.loss(), lr);
  task_.after_update();
  unjudged_.push_back(std::exchange(position_, std::move(input.after)));
  is_updating_ = false;
  return report;
}

void Trainer::save_in_passing(std::vector<int64_t> step_folders, bool latest) {
  if (step_folders.empty() && !latest) return;
  judge_updates();
  const bool is_new = step() > first_step_ && !saver_.has_saved(step());
  saver_.save({.step = step(),
               .latest = latest && is_new && skipped_in_a_row_ == 0,
               .step_folders = std::move(step_folders),
               .in_background = true});
}

// A signal waits while the weights are in doubt, since they could not be saved.
Feed::MicroBatches Trainer::fetch(int64_t steps_left) {
  const auto wants_save = [this] { return saver_.is_overdue(); };
  try {
    if (skipped_in_a_row_ == 0) return feed_->next(wants_save, Signals::kHeeded);
  } catch (const Stopped&) {
    judge_updates();
    if (skipped_in_a_row_ == 0) throw;
    feed_ = std::make_unique<Feed>(group_, data_, options_, position_, steps_left);  // The old one dropped a step.
  }
  return feed_->next(wants_save, Signals::kLeft);
}

void Trainer::judge_updates() {
  const std::vector<RunPosition> starts = std::exchange(unjudged_, {});
  const std::vector<Updater::Outcome> outcomes = updater_.take_outcomes();
  for (size_t i = 0; i < starts.size(); ++i) {
    if (outcomes[i] == Updater::Outcome::kLossNotFinite) note_skipped("loss", step_at(starts[i]));
    if (outcomes[i] == Updater::Outcome::kGradientNotFinite) note_skipped("gradient", step_at(starts[i]));
    if (outcomes[i] != Updater::Outcome::kTaken) continue;
    skipped_in_a_row_ = 0;
    last_proved_ = starts[i];
  }
}

void Trainer::note_skipped(const char* what, int64_t step) {
  log::warning("The ", what, " is not finite at step ", data_.epoch.scheduler_steps(step), ", so its update is skipped");
  if (++skipped_in_a_row_ < (step + 1 == last_step_ ? 2 : kMostSkipsInARow)) return;
  fail_diverged(concat("the ", what, " is not finite at step ", data_.epoch.scheduler_steps(step), ", and ", skipped_in_a_row_,
                       " updates in a row were skipped"));
}

// An update that went wrong shows only a step later, and a save may have come between.
void Trainer::fail_diverged(const std::string& symptom) {
  saver_.wait();
  std::string kept;
  if (last_proved_) run_on_rank0(group_, [&] { kept = outputs_.folder.fall_back_to(*last_proved_); });
  throw AgreedError(concat(symptom, ". ", kept.empty() ? "" : concat("The last good checkpoint is ", kept, ". "),
                           "Try a lower --lr or --grad-clip-norm 1."),
                    1);
}

void Trainer::finish_epoch() {
  if (position_.bad_in_epoch > 0) {
    log::warning("Epoch ", position_.epoch, " had ", position_.bad_in_epoch, " bad samples, and the run ",
                 position_.bad_in_run);
  }
  position_ = {.epoch = position_.epoch + 1, .bad_in_run = position_.bad_in_run};
  save_and_evaluate();
}

// After an epoch, or where the run ends inside one. The save is whole before the evaluation starts, so one that fails
// loses nothing.
void Trainer::save_and_evaluate() {
  const bool evaluates = task_.has_evaluation(epochs_begun(), is_at_end());
  const RunFolder& folder = outputs_.folder;
  if (evaluates && folder.is_kept()) results_before_ = folder.checkpoints().count_results();
  Saver::Request request = position_.samples > 0 ? Saver::Request{.step = step(), .latest = true}
                                                 : saver_.for_epoch(step(), position_.epoch, is_at_end());
  request.latest |= evaluates && !request.numbered;
  request.in_background = !evaluates && step() < last_step_;
  if (skipped_in_a_row_ > 0) {
    request.latest = false;
    request.keeps_others = true;
  }
  saver_.save(request);
  if (evaluates) evaluate();
}

// A run that was stopped before its first step may have done so already.
void Trainer::evaluate_first() {
  if (!options_.run.evaluate_first || step() > 0 || !task_.has_evaluation(0, /*is_last=*/false)) return;
  if (!all_reduce_or(group_, outputs_.folder.resume_file().results > 0)) evaluate();
}

// The best state is saved before its result is recorded, so a kill between the two only repeats this.
void Trainer::evaluate() {
  const Json metrics = task_.evaluate(epochs_begun(), is_at_end());
  if (const std::optional<Score> score = score_of(metrics, options_, outputs_.scored_data)) {
    const RunFolder& folder = outputs_.folder;
    bool is_best = false;
    run_on_rank0(group_, [&] { is_best = folder.is_kept() && beats_best(*score, folder.checkpoints()); });
    score_ = score;
    saver_.save({.step = step(), .best = all_reduce_or(group_, is_best)});
    score_.reset();
  }
  together(group_, [&] { outputs_.reporter.evaluation(epochs_begun(), metrics); });
  results_before_.reset();
}

Value Trainer::checkpoint(bool snapshot) {
  task_.abandon_step();
  const ParameterStore& parameters = task_.parameters();
  // The loss shows an update that went wrong only one step later, which is too late if a save comes between.
  if (!std::isfinite(ops::largest_magnitude(parameters.flat_values()).item<double>())) {
    throw AgreedError(concat("the weights are not finite after step ", data_.epoch.scheduler_steps(step()),
                             ". No checkpoint was overwritten. Try a lower --lr."),
                      1);
  }
  Value optimizer = updater_.optimizer().state(snapshot && group_.is_rank0());
  if (!group_.is_rank0()) return {};
  const at::Tensor& live = parameters.flat_values();
  const std::optional<GradScaler>& scaler = updater_.scaler();
  return make_checkpoint(outputs_.folder.name(), parameters, task_.describe(),
                         {.position = position_,
                          .step = data_.epoch.scheduler_steps(step()),
                          .epoch_samples = data_.epoch.samples,
                          .seed = options_.seed,
                          .precision = parameters.runtime().precision,
                          .settings = {.lr = schedule_.peak, .warmup_steps = schedule_.warmup_steps},
                          .training_data = data_.fingerprint,
                          .run_id = outputs_.run_id,
                          .results_before = results_before_,
                          .score = score_,
                          .optimizer = std::move(optimizer),
                          .scaler = scaler ? scaler->state() : Value()},
                         snapshot ? copy_to_host(live, snapshot_) : live);
}

void Trainer::save_progress() {
  saver_.save({.step = step(), .latest = step() > first_step_ && !saver_.has_saved(step())});
  saver_.wait();
}

// The first failure is the one to end with.
void Trainer::try_to_save(const std::exception& cause, bool has_state) try {
  if (has_state) judge_updates();
  if (has_state && skipped_in_a_row_ == 0) save_progress();
  saver_.wait();
} catch (const AgreedError& error) {
  if (std::string_view(error.what()) != cause.what()) log::warning("The last steps were not saved: ", error.what());
} catch (const c10::Error& error) {
  if (group_.size() > 1) throw;
  log::warning("The last steps were not saved, since the device has failed: ", describe(error));
  saver_.wait();
}

}  // namespace diptych
