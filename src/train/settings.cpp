#include "train/settings.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <set>

#include "base/log.h"
#include "data/labelled.h"
#include "io/s3.h"
#include "train/checkpoints/best.h"

namespace diptych {
namespace {

void divide_global_batch(TrainOptions& options, int64_t ranks) {
  const std::optional<int64_t> whole = options.optimizer.global_batch;
  if (!whole) return;
  const int64_t round = options.loader.batch_size * ranks;
  if (*whole % round != 0) {
    fail_usage("--global-batch-size ", *whole, " is not a multiple of --batch-size ", options.loader.batch_size,
               " times ", ranks, options.parallel.stages > 1 ? " replica" : " rank", ranks == 1 ? "" : "s",
               ". Change either.");
  }
  options.accum_freq = *whole / round;
  options.params["accum_freq"] = std::to_string(options.accum_freq);
}

// Generated images are not augmented, so that they time the model and the transfers.
void size_generated_data(TrainOptions& options, int64_t ranks) {
  options.augment = {.scale = {1, 1}, .ratio = {1, 1}};
  if (options.data.num_samples) return;
  const int64_t steps = options.classify.generated_steps.value_or(options.schedule.steps.value_or(1));
  options.data.num_samples =
      steps * options.schedule.device_iterations * options.accum_freq * options.loader.batch_size * ranks;
}

void locate_labelled_data(TrainOptions& options, int64_t ranks) {
  PairsSpec& data = options.data;
  std::string& validation = options.eval.pairs.address;
  const std::string& folder = options.classify.dataset_path;
  const bool trains = options.schedule.steps || options.schedule.epochs > 0;
  if (data.type == DatasetType::kSynthetic) {
    if (!trains) fail_usage("generated data is only for training. Give --dataset-path or --val-data to validate on.");
    options.eval.pairs.type = DatasetType::kAuto;
    size_generated_data(options, ranks);
    return;
  }
  if (options.classify.generated_steps) log::warning("--iterations has no effect without --dataset generated");
  if (!trains) data.address.clear();
  if (folder.empty() || (!trains && !validation.empty())) return;
  const Splits splits = find_splits(folder);
  if (trains) data.address = splits.train;
  if (validation.empty()) validation = splits.validation;
  if ((trains ? data.address : validation).empty())
    fail(folder, " has no folder ", trains ? "train" : "validation, val or test");
}

void check_classify_options(const TrainOptions& options) {
  const ClassifyOptions& classify = options.classify;
  if (!options.has_training_data() && !options.eval.has_pairs()) {
    fail_usage("there is nothing to do. Give --train-data, --val-data or --dataset-path.");
  }
  if (classify.mixup && options.has_training_data() && options.loader.batch_size % classify.mixup_group != 0) {
    fail_usage("mixup pairs samples within groups of ", classify.mixup_group, ", and --batch-size ",
               options.loader.batch_size, " is not a multiple of that. Change it or --mixup-group.");
  }
  if (options.run.save.step_interval > 0 && !options.run.save.step_folder)
    fail_usage("--checkpoint-steps needs --checkpoint-output-dir");
  if (options.run.save.is_off() && options.has_training_data())
    log::warning("No checkpoint will be saved: --checkpoint-output-dir is empty");
}

// It takes no steps, so nothing is divided, saved on the way or chosen among.
void settle_linear_probe(TrainOptions& options) {
  if (options.data.address.empty()) fail_usage("--linear-probe needs labelled pictures. Give --train-data.");
  if (!options.run.resume.empty())
    fail_usage("--linear-probe has nothing to resume. Leave --resume out, and choose a --name that is free.");
  if (options.run.is_dry_run || options.finds_batch_size)
    fail_usage("--linear-probe takes no steps, so it has no --dry-run and no --batch-size auto");
  if (options.classify.head_init == HeadInit::kRandom) fail_usage("--linear-probe cannot go with --head-init random");
  options.parallel = {};
  options.tuning = {};
  options.best_metric.clear();
  options.run.evaluate_first = false;
}

// Validation is then zero-shot, and keeps the frequency of --val-data.
void settle_prompts(TrainOptions& options) {
  if (options.labels_as_prompts) {
    if (options.data.address.empty()) fail_usage("--flyp needs labelled pictures. Give --train-data.");
    if (options.eval.has_pairs() || options.holds_out())
      options.eval_frequency.zero_shot = options.eval_frequency.validation;
  } else if (!options.eval.prompts.class_names.empty() || !options.eval.prompts.templates.empty()) {
    fail_usage("--classnames and --templates are for --flyp, or for --task classify");
  }
}

void check_tuning(const TrainOptions& options) {
  const LoraOptions& lora = options.lora;
  if (lora.rank == 0 && lora != LoraOptions()) fail_usage("the --lora flags need --lora-rank");
  if (lora.rank > 0 && options.classify.linear_probe) fail_usage("--linear-probe takes no steps, so it has no LoRA");
  if (lora.towers.contains(Tower::kText) && options.task == TaskKind::kClassify)
    fail_usage("--lora-towers text is for CLIP models, and a classifier has only an image tower");
  const Tuning& tuning = options.tuning;
  if (!tuning.averages && (tuning.average.warms_up || tuning.average.decay != AverageRule().decay))
    fail_usage("--model-ema-decay and --model-ema-warmup need --model-ema");
  const ParallelOptions& parallel = options.parallel;
  if (options.optimizer.method == Method::kMuon &&
      (options.optimizer.moments_on_host || (lora.rank == 0 && (parallel.fsdp || parallel.shards_optimizer)))) {
    fail_usage(
        "Muon needs whole matrices on the device, so it cannot go with --fsdp, --shard-optimizer or moments in "
        "host memory. Divide the model with --pipeline-stages.");
  }
}

void check_options(const TrainOptions& options) {
  if (!options.has_training_data() && !options.eval.has_zero_shot() && !options.eval.has_pairs()) {
    fail_usage("there is nothing to do. Give --train-data, --val-data or --imagenet-val.");
  }
  if (options.has_training_data() && !options.classify.linear_probe && options.runtime.precision == Precision::kInt8) {
    fail_usage("--precision int8 only evaluates and embeds. Train in fp32 or amp_bf16.");
  }
  const OptimizerOptions& optimizer = options.optimizer;
  if (optimizer.method == Method::kSgd ? optimizer.beta1 || optimizer.beta2 || optimizer.eps
                                       : optimizer.momentum && optimizer.method != Method::kMuon) {
    log::warning(optimizer.method == Method::kSgd ? "--beta1, --beta2 and --eps have" : "--momentum has",
                 " no effect with --opt ", to_name(kMethodNames, optimizer.method));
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

}  // namespace

// Graphcore's flags describe its machines, and a job that is not laid out as they are runs without a pipeline.
void settle_stages(TrainOptions& options, int64_t ranks) {
  ParallelOptions& parallel = options.parallel;
  const std::optional<int64_t> ipus = options.classify.ipus_per_replica;
  const auto lists = std::ssize(parallel.blocks_per_stage);
  if (parallel.stages == 1 && ranks > 1) parallel.stages = ipus.value_or(std::max<int64_t>(1, lists));
  if (parallel.stages == 1 && ranks == 1 && (ipus > 1 || lists > 1)) {
    log::info("--ipus-per-replica and --layers-per-ipu are not needed: one rank runs the whole model");
    parallel.blocks_per_stage.clear();
  }
  if (ranks % parallel.stages != 0) {
    fail_usage("a pipeline of ", parallel.stages, " stages needs a multiple of that many ranks, and there ",
               ranks == 1 ? "is " : "are ", ranks);
  }
  if (!parallel.blocks_per_stage.empty() && lists != parallel.stages)
    fail_usage("--layers-per-ipu has ", counted(lists, "number"), ", and there are ",
               counted(parallel.stages, "stage"));
  if (parallel.keeps_after_forward && !parallel.fsdp)
    log::warning("--fsdp-no-reshard-after-forward has no effect without --fsdp");
  options.params["pipeline_stages"] = std::to_string(parallel.stages);
}

void keep_tuning(TrainOptions& options, const TrainingState& resumed) {
  if (!resumed.precision || !options.has_training_data()) return;  // Only diptych's checkpoints record that.
  const RunSettings& had = resumed.settings;
  const std::string lora = had.lora ? as_flags(had.lora->options) : "no LoRA";
  if (options.lora.rank > 0 && as_flags(options.lora) != lora)
    fail_usage("the run that is resumed has ", lora,
               ". For other settings, start from its checkpoint with --pretrained.");
  if (had.lora) options.lora = had.lora->options;
  const Json given = options.tuning.changed(), kept = had.tuning.changed();
  Strings ignored;
  for (const auto& option : given.items()) {
    if (kept.value(option.key(), Json()) == option.value()) continue;
    ignored.push_back("--" + replace_all(option.key(), "_", "-"));
    options.params[option.key()] = "None";
  }
  if (!ignored.empty()) log::warning("The run keeps what it began with, and not the values given for ", join(ignored));
  for (const auto& option : kept.items()) {
    if (given.value(option.key(), Json()) != option.value()) options.params[option.key()] = option.value().dump();
  }
  options.tuning = had.tuning;
}

void settle_evaluations(TrainOptions& options, bool has_validation, const std::string& earlier_metric) {
  if (!options.has_training_data()) {
    options.best_metric.clear();
    options.run.evaluate_first = false;
  } else if (has_validation || options.eval.has_zero_shot()) {
    if (options.best_metric.empty()) return;
    options.best_metric = choose_metric(options, options.task, has_validation, earlier_metric);
    if (!options.run.keeps_logs() || options.run.save.is_off())
      log::warning("--keep-best has no effect, since nothing is saved");
  } else if (options.run.evaluate_first || !options.best_metric.empty()) {
    log::warning(
        "There is no --val-data, so nothing will show whether the model gets better, and no best checkpoint is kept");
    options.best_metric.clear();
  }
}

// Shards fill a step from their next pass.
void fit_batch_to_data(TrainOptions& options, const Source& data, int64_t replicas) {
  if (options.is_batch_size_chosen || options.optimizer.global_batch || !data.shards().empty()) return;
  const int64_t samples = data.size().value_or(0), group = options.classify.mixup ? options.classify.mixup_group : 1;
  const int64_t size = samples / (replicas * options.accum_freq * options.schedule.device_iterations) / group * group;
  if (size == 0 || size >= options.loader.batch_size) return;
  log::info("The data has ", counted(samples, "sample"), ", so --batch-size is ", size);
  options.loader.batch_size = size;
  options.params["batch_size"] = std::to_string(size);
}

std::string ways_to_save_memory(const TrainOptions& options, int64_t ranks) {
  std::vector<std::string> flags;
  if (!options.grad_checkpointing) flags.emplace_back("--grad-checkpointing");
  if (!options.parallel.fsdp) flags.emplace_back(ranks > 1 ? "--fsdp" : "more ranks with --fsdp");
  return concat(options.finds_batch_size
                    ? "Give a smaller --batch-size"
                    : "Lower --batch-size and raise --accum-freq, or give --batch-size auto with --global-batch-size",
                flags.empty() ? "." : concat(". Less memory is also needed with ", join(flags, ", or "), "."));
}

TrainOptions settled_options(const TrainOptions& given, int64_t all_ranks) {
  TrainOptions options = given;
  settle_stages(options, all_ranks);
  const int64_t ranks = all_ranks / options.parallel.stages;
  divide_global_batch(options, ranks);
  if (options.task == TaskKind::kClassify) {
    locate_labelled_data(options, ranks);
    if (options.classify.linear_probe) settle_linear_probe(options);
    check_classify_options(options);
  } else if (options.model.sigmoid_loss && options.contrastive.has_teacher()) {
    fail_usage("--siglip cannot go with a teacher, whose softmax is what is distilled");
  }
  settle_prompts(options);
  check_options(options);
  check_tuning(options);
  if (options.run.is_dry_run && !options.has_training_data())
    fail_usage("--dry-run is for training. Give --train-data.");
  return options;
}

std::string shared_flags(const Params& params) {
  const std::vector<std::string_view> paths = split(
      "cache_dir checkpoint_output_dir classnames config dataset_path distill_model distill_pretrained imagenet_v2 "
      "imagenet_val logs lora_base model pretrained pretrained_image templates train_data val_data",
      " ");
  const std::set<std::string> own{"device", "dist_url", "name",        "no_set_device_rank",
                                  "resume", "threads",  "wandb_notes", "workers"};
  std::string lines;
  for (const auto& [key, value] : params) {
    if (own.contains(key)) continue;
    const bool is_path = std::ranges::count(paths, key) > 0 && !value.empty() && ascii_lower(value) != "none";
    lines += concat("--", replace_all(key, "_", "-"), " ", is_path ? "given" : value, "\n");
  }
  return lines;
}

void remark_on_batch_norm(const SetupOptions& options, bool has_batch_norm, int64_t ranks) {
  if (!has_batch_norm) {
    if (options.sync_statistics) log::info("--use-bn-sync is not needed: a ViT has no BatchNorm");
    return;
  }
  const int64_t sharing = options.sync_statistics ? ranks : 1;
  if (!options.has_training_data() || sharing == ranks * options.accum_freq) return;
  log::warning("BatchNorm takes its statistics from ", sharing * options.loader.batch_size,
               " samples and not from the whole step, so the result depends on how the step is split",
               sharing < ranks ? ". --use-bn-sync shares them among the ranks." : "");
}

Choices as_resumed(Choices choices, const TrainingState& resumed, bool trains) {
  if (!resumed.has_optimizer()) return choices;
  auto& [runtime, contrastive, optimizer, schedule] = choices;
  const RunSettings& had = resumed.settings;
  const bool is_precision_open = runtime.precision.value_or(Precision::kAuto) == Precision::kAuto;
  if (is_precision_open && resumed.precision) runtime.precision = resumed.precision;
  runtime.prefers_fp16 = resumed.scaler.is<Value::Dict>();
  // open_clip does not record its loss, and there it is the softmax unless --siglip is given.
  if (!contrastive.sigmoid_loss) contrastive.sigmoid_loss = had.sigmoid_loss.value_or(false);
  if (!optimizer.lr && !had.lr && trains)
    log::info("The checkpoint does not record its --lr and --warmup. Unless they were the defaults, give them again.");
  if (!optimizer.lr) optimizer.lr = had.lr;
  if (!schedule.is_warmup_chosen) schedule.warmup = had.warmup_steps.value_or(schedule.warmup);
  const Value* groups = resumed.optimizer.find("param_groups");
  if (groups == nullptr || !groups->is<Value::List>() || groups->as<Value::List>().items.empty()) return choices;
  const Value& group = groups->as<Value::List>().items[0];
  const Value *betas = group.find("betas"), *eps = group.find("eps");
  if (betas == nullptr || eps == nullptr || betas->as<Value::List>().items.size() != 2) return choices;
  if (!optimizer.beta2) optimizer.beta2 = betas->as<Value::List>().items[1].number();
  if (!optimizer.eps) optimizer.eps = eps->number();
  return choices;
}

// SGD and LAMB take far smaller steps than Adam at any rate. Muon's are scaled to Adam's.
Choices for_fine_tuning(Choices choices, bool has_new_parts) {
  OptimizerOptions& optimizer = choices.optimizer;
  if (optimizer.lr || choices.schedule.is_warmup_chosen) return choices;
  const bool is_adam = optimizer.method != Method::kSgd && !is_lamb(optimizer.method);
  optimizer.lr = !is_adam ? UpdateRule().lr : has_new_parts ? 1e-4 : 1e-5;
  choices.schedule.warmup_fraction = 0.1;
  log::info("The run starts from trained weights, so it takes the fine-tuning values --lr ", python_repr(*optimizer.lr),
            " --warmup-fraction 0.1. Give --lr or --warmup for others.");
  return choices;
}

UpdateRule update_rule(const OptimizerOptions& given, TaskKind task, bool is_vit_clip) {
  UpdateRule defaults;
  if (task == TaskKind::kClassify) {
    defaults.weight_decay = given.method == Method::kAdam || given.method == Method::kSgd ? 0 : 0.05;
  } else if (!is_lamb(given.method) && is_vit_clip) {
    defaults.beta2 = 0.98;
    defaults.eps = 1e-6;
  }
  if (is_lamb(given.method)) defaults.eps = 1e-6;
  if (given.method == Method::kMuon) std::tie(defaults.beta2, defaults.eps) = std::pair(0.95, 1e-7);
  return {.method = given.method,
          .lr = given.lr.value_or(defaults.lr),
          .beta1 = given.beta1.value_or(defaults.beta1),
          .beta2 = given.beta2.value_or(defaults.beta2),
          .eps = given.eps.value_or(defaults.eps),
          .weight_decay = given.weight_decay.value_or(defaults.weight_decay),
          .momentum = given.momentum.value_or(defaults.momentum),
          .moments_on_host = given.moments_on_host};
}

Params with_choices(Params params, const std::string& model_name, const Runtime& runtime, const UpdateRule& rule,
                    const ScheduleOptions& schedule, int64_t ranks) {
  const std::optional<double> share = schedule.warmup_fraction;
  params["warmup"] = share ? "None" : std::to_string(schedule.warmup);
  params["warmup_fraction"] = share ? python_repr(*share) : "None";
  params["model"] = model_name;
  params["device"] = runtime.device.str();
  params["precision"] = to_name(kPrecisionNames, runtime.precision);
  params["threads"] = std::to_string(at::get_num_threads());
  params["world_size"] = std::to_string(ranks);
  params["lr"] = python_repr(rule.lr);
  params["beta1"] = python_repr(rule.beta1);
  params["beta2"] = python_repr(rule.beta2);
  params["eps"] = python_repr(rule.eps);
  params["wd"] = python_repr(rule.weight_decay);
  return params;
}

std::string default_run_name(const Params& chosen, const LoaderOptions& loader) {
  return concat(log::timestamp("%Y_%m_%d-%H_%M_%S"), "-model_", replace_all(chosen.at("model"), "/", "-"), "-lr_",
                chosen.at("lr"), "-b_", loader.batch_size, "-j_", chosen.at("workers"), "-p_", chosen.at("precision"));
}

}  // namespace diptych
