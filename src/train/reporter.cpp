#include "train/reporter.h"

#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/log.h"
#include "eval/accuracy.h"

namespace diptych {

Reporter::Reporter(const RunFolder& folder, const RunOptions& options, TaskKind task, const EpochShape& shape,
                   Wandb* wandb)
    : folder_(folder), task_(task), log_every_n_steps_(options.log_every_n_steps), shape_(shape), wandb_(wandb) {
  if (options.tensorboard && folder.is_kept()) tensorboard_.emplace(folder.tensorboard());
}

bool Reporter::logs_step(int64_t epoch, int64_t index) const {
  if (index + 1 == shape_.steps || epoch * shape_.steps + index + 1 == shape_.steps_in_run) return true;
  return (index + 1) % shape_.device_iterations == 0 && shape_.scheduler_steps(index) % log_every_n_steps_ == 0;
}

void Reporter::start_epoch(int64_t epoch) {
  log::info("Start epoch ", epoch);
  losses_.clear();
  loader_is_starting_ = true;
  loader_was_named_ = false;
}

// The first step of an epoch always waits. Later, a loader that keeps up has its batches ready.
void Reporter::watch_loader(const StepReport& report) {
  constexpr int64_t kLeastSteps = 10;
  constexpr double kLeastSeconds = 1;
  constexpr double kWorryingShare = 0.2;
  if (std::exchange(loader_is_starting_, false) || loader_was_named_) return;
  stretch_ = {stretch_.steps + 1, stretch_.seconds + report.step_seconds, stretch_.waiting + report.data_seconds};
  if (stretch_.steps < kLeastSteps || stretch_.seconds < kLeastSeconds) return;
  const auto [steps, seconds, waiting] = std::exchange(stretch_, {});
  if (waiting < kWorryingShare * seconds) return;
  loader_was_named_ = true;
  log::warning("The loader is the limit, and not the model: the last ", steps, " steps spent ",
               std::lround(100 * waiting / seconds),
               "% of their time waiting for data. Raise --workers, or use smaller images or faster storage.");
}

void Reporter::step(const StepReport& report) {
  watch_loader(report);
  const double mean_data_seconds = data_seconds_.add(report.data_seconds);
  const double mean_step_seconds = step_seconds_.add(report.step_seconds);
  if (!logs_step(report.epoch, report.index)) return;
  data_seconds_ = step_seconds_ = {};

  // On an accelerator, this step has also waited for whatever the earlier ones had queued.
  const bool is_classifier = task_ == TaskKind::kClassify;
  const double seconds = report.output.loss().is_cpu() && !is_classifier ? report.step_seconds : mean_step_seconds;
  const double rate = static_cast<double>(shape_.samples_per_step) / seconds;
  Json scalars{{"train/data_time", report.data_seconds},
               {"train/batch_time", seconds},
               {"train/samples_per_second", rate},
               {"train/samples_per_second_per_gpu", rate / static_cast<double>(shape_.ranks)},
               {"train/lr", report.lr}};
  if (report.output.logit_scale.defined()) scalars["train/scale"] = report.output.logit_scale.item<double>();
  if (report.output.accuracy.defined()) scalars["train/accuracy"] = report.output.accuracy.item<double>();
  for (const auto& [name, loss] : report.output.losses) scalars["train/" + name] = loss.item<double>();
  log::info(is_classifier ? classifier_line(report, scalars, mean_data_seconds, mean_step_seconds)
                          : contrastive_line(report, scalars, mean_data_seconds, mean_step_seconds));
  const int64_t step = shape_.scheduler_steps(report.epoch * shape_.steps + report.index);
  add_scalars(scalars, step);
  scalars["step"] = step;
  if (wandb_ != nullptr) wandb_->log(scalars, step);
}

std::string Reporter::contrastive_line(const StepReport& report, const Json& scalars, double data_seconds,
                                       double step_seconds) {
  const int64_t done = report.index + 1;
  std::string line = string_printf(
      "Train Epoch: %ld [%*ld/%ld (%.0f%%)] Data (t): %.3f Batch (t): %.3f, %#g/s, %#g/s/gpu LR: %5f Logit Scale: %.3f",
      report.epoch, static_cast<int>(std::to_string(shape_.samples).size()), done * shape_.samples_per_step,
      shape_.samples, 100 * static_cast<double>(done) / static_cast<double>(shape_.steps), data_seconds, step_seconds,
      scalars["train/samples_per_second"].get<double>(), scalars["train/samples_per_second_per_gpu"].get<double>(),
      report.lr, scalars["train/scale"].get<double>());
  for (const auto& [name, loss] : report.output.losses) {
    const auto value = scalars["train/" + name].get<double>();
    line += string_printf(" %c%s: %#.5g (%#.5g)", std::toupper(name[0]), &name[1], value, losses_[name].add(value));
  }
  return line;
}

// The labels are those of Graphcore's ViT example, whose benchmark files look for them.
std::string Reporter::classifier_line(const StepReport& report, const Json& scalars, double data_seconds,
                                      double step_seconds) const {
  const int64_t step = report.epoch * shape_.steps + report.index;
  const auto in_epochs = [this](int64_t steps) {
    return static_cast<double>(steps) / static_cast<double>(shape_.steps);
  };
  return string_printf(
      "Epoch: %.2f/%.4g Step: %ld/%ld Lr: %.6f loss: %.3f accuracy: %.3f throughput: %.2f samples/sec "
      "Mean step duration: %.2f seconds Mean data consumption ratio: %.2f",
      in_epochs(step + 1), in_epochs(shape_.steps_in_run), shape_.scheduler_steps(step),
      shape_.scheduler_steps(shape_.steps_in_run), report.lr, scalars["train/loss"].get<double>(),
      scalars["train/accuracy"].get<double>(), scalars["train/samples_per_second"].get<double>(),
      step_seconds * static_cast<double>(shape_.device_iterations), data_seconds / step_seconds);
}

void Reporter::evaluation(int64_t epoch, const Json& metrics) {
  if (metrics.empty()) return;
  std::vector<std::string> shown;
  std::vector<std::string> stored;
  Json scalars;
  for (const auto& metric : metrics.items()) {
    shown.push_back(string_printf("%s: %.4f", metric.key().c_str(), metric.value().get<double>()));
    stored.push_back(Json(metric.key()).dump() + ": " + metric.value().dump());  // Spaced as Python's json.dumps does.
    scalars["val/" + metric.key()] = metric.value();
  }
  log::info("Eval Epoch: ", epoch, " ", metrics.contains("top1") ? accuracy_line(metrics) : join(shown, "\t"));
  add_scalars(scalars, epoch);
  scalars["epoch"] = epoch;
  if (wandb_ != nullptr)
    wandb_->log(scalars, shape_.scheduler_steps(std::min(epoch * shape_.steps, shape_.steps_in_run)));
  if (!folder_.is_kept()) return;
  // Rewritten whole, since a resume takes a new line to mean that the evaluation was finished.
  const fs::path results = folder_.checkpoints().results();
  write_file_atomically(results, concat(fs::exists(results) ? read_file(results) : "", "{", join(stored), "}\n"));
}

void Reporter::add_scalars(const Json& scalars, int64_t step) {
  if (!tensorboard_) return;
  for (const auto& scalar : scalars.items()) tensorboard_->add_scalar(scalar.key(), scalar.value().get<double>(), step);
}

}  // namespace diptych
