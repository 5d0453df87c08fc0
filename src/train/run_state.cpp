#include "train/run_state.h"

#include <cmath>

#include "base/log.h"
#include "device/transfer.h"

namespace diptych {
namespace {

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

RunState::RunState(Task& task, const TrainingData& data, const UpdateRule& rule, const OptimizerOptions& optimizer,
                   const ScheduleOptions& options, RunSettings settings)
    : mesh(task.parameters().mesh()),
      group(mesh.world),
      task(task),
      data(data),
      schedule(make_schedule(options, rule.lr, data.epoch)),
      skips_schedule(options.skip),
      last_step(data.epoch.device_iterations *
                std::min(schedule.total_steps, options.stop_after_steps.value_or(INT64_MAX))),
      updater(task.parameters(), rule, optimizer.grad_clip_norm),
      settings(std::move(settings)) {
  this->settings.lr = schedule.peak;
  this->settings.warmup_steps = schedule.warmup_steps;
  if (this->settings.tuning.averages) average = task.parameters().snapshot();
  if (!skips_schedule && schedule.warmup_steps > schedule.total_steps) {
    log::warning("The warm-up (", schedule.warmup_steps, " steps) is longer than the run (", schedule.total_steps,
                 "), so the rate never reaches --lr. Lower --warmup.");
  }
}

void RunState::restore(const TrainingState& state) {
  Optimizer& optimizer = updater.optimizer();
  position = state.position;
  first_step = step();
  results_before = state.results_before;
  if (state.has_optimizer()) {
    in_context("the optimizer's state does not fit", [&] { optimizer.restore(state.optimizer); });
  } else {
    log::warning("The checkpoint has no optimizer state, so the optimizer starts afresh");
  }
  if (average && state.average.is<Value::Dict>()) average = task.parameters().snapshot(saved_tensors(state.average));
  if (auto& scaler = updater.scaler(); scaler && state.scaler.find("scale") != nullptr) scaler->restore(state.scaler);
  if (skips_schedule && optimizer.lr() != schedule.peak) {
    log::warning("With --skip-scheduler the rate stays the checkpoint's ", optimizer.lr(),
                 ", as in open_clip, and is not --lr. For another, use --lr-scheduler const.");
  }
  if (position.samples == 0) return;
  if (state.epoch_samples != data.epoch.samples) {
    log::warning("The checkpoint stopped in an epoch of ", state.epoch_samples, " samples, and one now has ",
                 data.epoch.samples, ". The rest of this epoch may repeat or miss some.");
  }
  if (steps_into_epoch() >= data.epoch.steps) {
    log::warning("Less than a step is left of the checkpoint's epoch, so it ends here");
    return;
  }
  if (state.seed != data.options.seed) {
    fail("it stopped in mid-epoch, and the rest of that epoch needs its --seed ", state.seed.value_or(0));
  }
  position.data = data.source.adapt(position.data, mesh.replicas.size(), data.options.seed, position.epoch);
}

Value RunState::checkpoint(const std::string& run_name, const std::string& run_id, bool snapshot) {
  task.abandon_step();
  const ParameterStore& parameters = task.parameters();
  const at::Tensor& live = parameters.flat_values();
  // The loss shows an update that went wrong only one step later, which is too late if a save comes between.
  if (!std::isfinite(parameters.largest(live).item<double>())) {
    throw AgreedError(concat("the weights are not finite after step ", scheduler_step(),
                             ". No checkpoint was overwritten. Try a lower --lr."),
                      1);
  }
  if (!group.is_rank0() && !parameters.is_divided()) return {};
  TrainingState state{.position = position,
                      .step = scheduler_step(),
                      .epoch_samples = data.epoch.samples,
                      .seed = data.options.seed,
                      .precision = parameters.runtime().precision,
                      .settings = settings,
                      .training_data = data.fingerprint,
                      .run_id = run_id,
                      .results_before = results_before};
  const auto weights = [&](const at::Tensor& values, const StateDict& buffers, at::Tensor& on_host) {
    return saved_weights(parameters, snapshot ? copy_to_host(values, on_host) : values, buffers);
  };
  if (best) state.score = best->score;
  if (!best || best->is_resumable) {
    state.optimizer = updater.optimizer().state(snapshot);
    if (const std::optional<GradScaler>& scaler = updater.scaler()) state.scaler = scaler->state();
    if (average) state.average = weights(average->values, average->buffers, host_average);
  }
  return make_checkpoint(run_name, weights(live, parameters.buffers(), host_weights), task.describe(), state);
}

void RunState::close_epoch() {
  if (const int64_t bad = position.bad_in_epoch; bad > 0)
    log::warning("Epoch ", position.epoch, " had ", bad, " bad samples, and the run ", position.bad_in_run);
  position = {.epoch = position.epoch + 1, .bad_in_run = position.bad_in_run};
}

}  // namespace diptych
