#include "train/settings.h"

#include <ATen/Parallel.h>

#include <set>

#include "base/log.h"
#include "io/s3.h"

namespace diptych {

void check_options(const TrainOptions& options) {
  if (!options.has_training_data() && !options.eval.has_zero_shot() && !options.eval.has_pairs()) {
    fail_usage("there is nothing to do. Give --train-data, --val-data or --imagenet-val.");
  }
  if (options.has_training_data() && options.runtime.precision == Precision::kInt8) {
    fail_usage("--precision int8 only evaluates and embeds. Train in fp32 or amp_bf16.");
  }
  const bool cools_down = options.schedule.decay == Decay::kConstantCooldown;
  if (cools_down && !options.schedule.cooldown_epochs)
    fail_usage("--lr-scheduler const-cooldown needs --epochs-cooldown");
  const ScheduleOptions defaults;
  if (!cools_down && (options.schedule.cooldown_epochs || options.schedule.cooldown_end != defaults.cooldown_end ||
                      options.schedule.cooldown_power != defaults.cooldown_power)) {
    log::warning("The cooldown flags have no effect without --lr-scheduler const-cooldown");
  }
  if (options.run.tensorboard && !options.run.keeps_logs()) {
    fail_usage("--report-to tensorboard cannot go with --logs none");
  }
  const RunOptions& run = options.run;
  if (run.resume == "latest" && (run.name.empty() || !run.keeps_logs())) {
    fail_usage("--resume latest needs the run's --name and --logs");
  }
  if (!run.remote.folder.empty() && !run.keeps_logs()) fail_usage("--remote-sync cannot go with --logs none");
  if (!run.remote.folder.empty() && !S3::is_address(run.remote.folder)) {
    fail_usage("--remote-sync takes an address such as s3://bucket/runs, and not ", run.remote.folder);
  }
}

std::string shared_flags(const TrainOptions& options) {
  const std::set<std::string> paths{"cache_dir", "imagenet_v2", "imagenet_val", "logs",
                                    "model",     "pretrained",  "train_data",   "val_data"};
  const std::set<std::string> own{"device", "dist_url", "name",        "no_set_device_rank",
                                  "resume", "threads",  "wandb_notes", "workers"};
  std::string lines;
  for (const auto& [key, value] : options.params) {
    if (own.contains(key)) continue;
    const bool is_path = paths.contains(key) && !value.empty() && ascii_lower(value) != "none";
    lines += concat("--", replace_all(key, "_", "-"), " ", is_path ? "given" : value, "\n");
  }
  return lines;
}

UpdateRule update_rule(const OptimizerOptions& given, const std::string& model_name) {
  const bool vit = ascii_lower(model_name).find("vit") != std::string::npos;
  const UpdateRule defaults;
  return {.lr = given.lr.value_or(defaults.lr),
          .beta1 = given.beta1.value_or(defaults.beta1),
          .beta2 = given.beta2.value_or(vit ? 0.98 : defaults.beta2),
          .eps = given.eps.value_or(vit ? 1e-6 : defaults.eps),
          .weight_decay = given.weight_decay};
}

std::string default_run_name(const TrainOptions& options, const std::string& model_name, double lr) {
  return concat(log::timestamp("%Y_%m_%d-%H_%M_%S"), "-model_", replace_all(model_name, "/", "-"), "-lr_",
                python_repr(lr), "-b_", options.loader.batch_size, "-j_", options.loader.workers, "-p_",
                options.params.at("precision"));
}

void record_choices(std::map<std::string, std::string>& params, const Clip& model, const Runtime& runtime,
                    const UpdateRule& rule, int64_t ranks) {
  params["model"] = model.description().name;
  params["device"] = runtime.device.str();
  params["precision"] = to_name(kPrecisionNames, runtime.precision);
  params["threads"] = std::to_string(at::get_num_threads());
  params["world_size"] = std::to_string(ranks);
  for (const auto& [key, value] :
       {std::pair{"lr", rule.lr}, {"beta1", rule.beta1}, {"beta2", rule.beta2}, {"eps", rule.eps}}) {
    params[key] = python_repr(value);
  }
}

}  // namespace diptych
