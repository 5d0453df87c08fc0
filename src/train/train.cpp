#include "train/train.h"

#include <ATen/Parallel.h>

#include "base/log.h"
#include "train/contrastive_task.h"
#include "train/trainer.h"

namespace diptych {
namespace {

// Each process would train by itself, into the same folder.
void refuse_several_ranks() {
  for (const char* variable : {"WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    const std::optional<int64_t> ranks = parse_int(environment(variable));
    if (!ranks) continue;
    if (*ranks > 1) fail_usage("training on several ranks (", variable, "=", *ranks, ") is not built yet");
    return;
  }
}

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
}

AdamWOptions adamw_options(const OptimizerOptions& given, const std::string& model_name) {
  const bool vit = ascii_lower(model_name).find("vit") != std::string::npos;
  const AdamWOptions defaults;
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

// Fills in the settings that the flags left open.
void record_choices(std::map<std::string, std::string>& params, const Clip& model, const Runtime& runtime,
                    const AdamWOptions& adamw) {
  params["model"] = model.description().name;
  params["device"] = runtime.device.str();
  params["precision"] = to_name(kPrecisionNames, runtime.precision);
  params["threads"] = std::to_string(at::get_num_threads());
  params["world_size"] = "1";
  for (const auto& [key, value] :
       {std::pair{"lr", adamw.lr}, {"beta1", adamw.beta1}, {"beta2", adamw.beta2}, {"eps", adamw.eps}}) {
    params[key] = python_repr(value);
  }
}

EpochShape epoch_shape(const TrainOptions& options, const Source& source) {
  const int64_t samples = samples_per_epoch(options.data, source, options.loader.batch_size);
  const int64_t samples_per_step = options.loader.batch_size * options.optimizer.accum_freq;
  if (samples < samples_per_step) {
    fail("the training data has ", samples, " samples, and one step takes ", samples_per_step, ". Lower --batch-size.");
  }
  return {.steps = samples / samples_per_step, .samples_per_step = samples_per_step, .samples = samples};
}

}  // namespace

// Everything that the user named is opened before the run's folder is made, so a mistake leaves nothing behind.
void train(TrainOptions options) {
  check_options(options);
  refuse_several_ranks();
  const std::optional<fs::path> checkpoint = find_checkpoint_to_resume(options.run);
  TrainingState resumed = checkpoint ? read_training_state(*checkpoint) : TrainingState();
  if (!options.runtime.precision) options.runtime.precision = resumed.precision;
  const Runtime runtime = start_runtime(options.runtime);

  const ResolvedModel resolved = resolve_model(options.model, checkpoint);
  const Evaluator evaluator(options.eval, options.loader);
  const std::unique_ptr<Source> source = options.has_training_data() ? open_pairs(options.data) : nullptr;
  const EpochShape shape = source ? epoch_shape(options, *source) : EpochShape();
  const std::unique_ptr<Clip> model = load_clip(resolved, runtime, options.seed);

  const AdamWOptions adamw = adamw_options(options.optimizer, resolved.description.name);
  record_choices(options.params, *model, runtime, adamw);
  const RunFolder folder(options.run, default_run_name(options, resolved.description.name, adamw.lr));
  folder.write_params(options.params, /*replace=*/source != nullptr);
  Reporter reporter(folder, options.run);
  if (checkpoint) log::info("=> resuming checkpoint '", checkpoint->string(), "' (epoch ", resumed.position.epoch, ")");

  if (!source) {
    if (resolved.weight_files.empty()) log::warning("Evaluating random weights: there is no --pretrained or --resume");
    reporter.evaluation(resumed.position.epoch, evaluator.everything(*model, resumed.position.epoch));
    return;
  }
  model->set_recompute(options.grad_checkpointing);
  model->parameters().make_trainable();
  ContrastiveTask task(*model, evaluator, options.eval_frequency, options.schedule.epochs);
  Trainer trainer(task, {*source, model->feeding(options.loader), shape}, adamw, options, folder, reporter);
  // The state is given up, which unmaps the file.
  if (checkpoint)
    in_context("cannot resume " + checkpoint->string(), [&] { trainer.restore(std::exchange(resumed, {})); });
  trainer.run();
}

}  // namespace diptych
