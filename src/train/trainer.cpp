#include "train/trainer.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/progress.h"

namespace diptych {
namespace {

Schedule make_schedule(const ScheduleOptions& options, double peak, int64_t steps_per_epoch) {
  return {.decay = options.decay,
          .peak = peak,
          .warmup_steps = options.warmup,
          .total_steps = options.epochs * steps_per_epoch,
          .cooldown_steps = options.cooldown_epochs.value_or(0) * steps_per_epoch,
          .cooldown_end = options.cooldown_end,
          .cooldown_power = options.cooldown_power};
}

}  // namespace

Trainer::Trainer(Task& task, const TrainingData& data, const AdamWOptions& adamw, const TrainOptions& options,
                 const RunFolder& folder, Reporter& reporter)
    : task_(task),
      data_(data),
      options_(options),
      folder_(folder),
      reporter_(reporter),
      schedule_(make_schedule(options.schedule, adamw.lr, data.epoch.steps)),
      last_step_(std::min(schedule_.total_steps, options.schedule.stop_after_steps.value_or(INT64_MAX))),
      optimizer_(task.parameters(), adamw) {
  if (task.parameters().runtime().precision == Precision::kFloat16) scaler_.emplace();
  if (!options.schedule.skip && schedule_.warmup_steps > schedule_.total_steps) {
    log::warning("The warm-up (", schedule_.warmup_steps, " steps) is longer than the run (", schedule_.total_steps,
                 "), so the rate never reaches --lr. Lower --warmup.");
  }
}

void Trainer::restore(const TrainingState& state) {
  position_ = state.position;
  if (state.optimizer.is<Value::Dict>()) {
    in_context("the optimizer's state does not fit", [&] { optimizer_.restore(state.optimizer); });
  } else {
    log::warning("The checkpoint has no optimizer state, so the optimizer starts afresh");
  }
  if (scaler_ && state.scaler.find("scale") != nullptr) scaler_->restore(state.scaler);
  if (options_.schedule.skip && optimizer_.lr() != schedule_.peak) {
    log::warning("With --skip-scheduler the rate stays the checkpoint's ", optimizer_.lr(),
                 ", as in open_clip, and is not --lr. For another, use --lr-scheduler const.");
  }
  if (position_.samples == 0) return;
  if (state.epoch_samples != data_.epoch.samples) {
    log::warning("The checkpoint stopped in an epoch of ", state.epoch_samples, " samples, and one now has ",
                 data_.epoch.samples, ". The rest of this epoch may repeat or miss some.");
  }
  if (steps_into_epoch() >= data_.epoch.steps) {
    fail("it stopped ", position_.samples, " samples into an epoch, and an epoch now has only ", data_.epoch.samples);
  }
  if (state.seed != options_.seed) {
    fail("it stopped in mid-epoch, and the rest of that epoch needs its --seed ", state.seed.value_or(0));
  }
}

void Trainer::run() {
  if (step() >= last_step_) log::warning("Nothing to train: the run is already at step ", step(), " of ", last_step_);
  if (step() < last_step_) folder_.rewind_to(position_);
  while (step() < last_step_) {
    train_epoch();
    if (steps_into_epoch() < data_.epoch.steps) break;
    position_ = {.epoch = position_.epoch + 1};
    // Saving comes first, so that an evaluation that fails loses nothing.
    has_unsaved_steps_ = !folder_.save_epoch(position_.epoch, step() == schedule_.total_steps, checkpoint());
    try {
      reporter_.evaluation(position_.epoch, task_.evaluate(position_.epoch));
    } catch (const Error&) {
      save_progress();
      throw;
    }
  }
  save_progress();
  if (step() < schedule_.total_steps) log::info("Stopped at step ", step(), " of ", schedule_.total_steps);
}

void Trainer::train_epoch() {
  reporter_.start_epoch(position_.epoch, data_.epoch);
  const int64_t steps = std::min(data_.epoch.steps - steps_into_epoch(), last_step_ - step());
  Loader loader(data_.source, data_.loader,
                EpochPlan{.shuffle = {.seed = options_.seed, .epoch = position_.epoch, .start = position_.data},
                          .augment = options_.augment,
                          .first_sample = position_.samples,
                          .batches = steps * options_.optimizer.accum_freq});
  Progress progress(concat("Epoch ", position_.epoch), schedule_.total_steps, "steps", step());
  for (int64_t i = 0; i < steps; ++i) {
    const Stopwatch watch;
    const std::vector<Batch> batches = next_batches(loader);
    const double data_seconds = watch.seconds();
    const double lr = options_.schedule.skip ? optimizer_.lr() : schedule_.at(step());
    StepOutput output = train_step(batches, lr);
    reporter_.step({position_.epoch, steps_into_epoch(), lr, data_seconds, watch.seconds(), std::move(output)});

    position_.samples += data_.epoch.samples_per_step;
    position_.data = batches.back().end;
    has_unsaved_steps_ = true;
    progress.set(step());
  }
}

// Bad data stops the run, but where it can go on once the data is mended.
std::vector<Batch> Trainer::next_batches(Loader& loader) try {
  std::vector<Batch> batches;
  while (std::ssize(batches) < options_.optimizer.accum_freq) {
    std::optional<Batch> batch = loader.next();
    if (!batch) fail("the training data ran out");
    batches.push_back(std::move(*batch));
  }
  return batches;
} catch (const Error&) {
  save_progress();
  throw;
}

StepOutput Trainer::train_step(const std::vector<Batch>& batches, double lr) {
  ParameterStore& parameters = task_.parameters();
  const std::optional<double>& max_norm = options_.optimizer.grad_clip_norm;
  const double loss_scale = scaler_ ? scaler_->scale() : 1;

  parameters.clear_grads();
  StepOutput output = task_.forward_backward(batches, loss_scale);
  if (!std::isfinite(output.losses.back().second.item<double>())) {
    fail("the loss is not finite at step ", step(),
         ". No checkpoint was overwritten. Try a lower --lr or --grad-clip-norm 1.");
  }

  const double norm = max_norm || scaler_ ? parameters.grad_norm() / loss_scale : 0;
  if (scaler_) {
    scaler_->update(!std::isfinite(norm));
    if (!std::isfinite(norm)) return output;
  }
  const double clip = max_norm ? std::min(1.0, *max_norm / (norm + 1e-6)) : 1;
  optimizer_.step(lr, clip / loss_scale);
  task_.after_update();
  return output;
}

Value Trainer::checkpoint() const {
  const ParameterStore& parameters = task_.parameters();
  // The loss shows an update that went wrong only one step later, which is too late if a save comes between.
  if (!std::isfinite(parameters.flat_values().sum().item<double>())) {
    fail("the weights are not finite after step ", step(), ". No checkpoint was overwritten. Try a lower --lr.");
  }
  return make_checkpoint(folder_.name(), parameters, task_.describe(),
                         {.position = position_,
                          .step = step(),
                          .epoch_samples = data_.epoch.samples,
                          .seed = options_.seed,
                          .precision = parameters.runtime().precision,
                          .optimizer = optimizer_.state(),
                          .scaler = scaler_ ? scaler_->state() : Value()});
}

void Trainer::save_progress() {
  if (std::exchange(has_unsaved_steps_, false)) folder_.save_latest(checkpoint());
}

}  // namespace diptych
