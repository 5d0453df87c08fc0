#include "cli/train_flags.h"

#include "cli/common_flags.h"
#include "cli/recipe.h"

namespace diptych::cli {
namespace {

constexpr Bounds kEpochs{0, 1e6};
constexpr Bounds kBeta{0, 0.999999999};

std::vector<double> parse_factors(const std::string& word) {
  std::vector<double> factors;
  for (const std::string_view part : split(word, "::"))
    parse_word(std::string(part), kNotNegative, factors.emplace_back());
  return factors;
}

void parse_report_to(const std::string& word, RunOptions& run) {
  for (const std::string_view part : split(word, ",")) {
    const std::string_view name = trim(part);
    run.tensorboard |= name == "tensorboard" || name == "all";
    run.wandb.wanted |= name == "wandb" || name == "all";
    if (!name.empty() && name != "tensorboard" && name != "wandb" && name != "all") {
      fail("'", part, "' is not one of tensorboard, wandb, all");
    }
  }
}

void parse_resume(const Words& words, RunOptions& run) {
  run.resume = join(words);
  run.resume_is_blank = run.resume.empty();
}

std::string parse_metric(const std::string& word) {
  return word.empty() ? "auto" : ascii_lower(word) == "none" ? "" : word;
}

void add_data_flags(Flags& flags, TrainOptions& options) {
  PairsSpec& data = options.data;
  const bool classifies = options.task == TaskKind::kClassify;
  flags.section("Data");
  flags.add("--train-data", data.address,
            "A table, or shards such as 'data/{000..127}.tar'; for a classifier, class folders too");
  flags.add("--train-num-samples", data.num_samples, "Samples in an epoch of shards; counted if not given",
            kPositiveCount);
  flags.add_switch("--dataset-resampled", data.shards.resampled, "Draw shards with replacement");
  flags.add_custom(
      "--train-data-upsampling-factors", Flags::Arity::kOne,
      [&data](const Words& words) { data.shards.upsampling_factors = parse_factors(words[0]); }, "None",
      "The weight of the shards of each source, such as 1::2");
  flags.add_custom(
      "--aug-cfg", Flags::Arity::kAny,
      [&options, classifies](const Words& words) { options.augment = parse_aug_cfg(words, classifies); }, "{}",
      "Augmentation, such as 'scale=(0.4,1.0)' gray_scale_prob=0.2");
  flags.add("--max-bad-fraction", options.max_bad_fraction,
            "Of an epoch's samples, which are replaced; with more the run saves and stops", {0, 1});
  flags.add("--val-frequency", options.eval_frequency.validation, "Epochs between validations", kEpochs);
  flags.add_boolean("--eval-first", options.run.evaluate_first, "Evaluate before the first step too");
  if (classifies) {
    add_validation_flags(flags, options.eval.pairs);
    return;
  }
  add_eval_flags(flags, options.eval);
  flags.add_boolean("--flyp", options.labels_as_prompts,
                    "The data has labels: caption each image with a prompt of its class, and validate zero-shot");
  flags.add("--classnames", options.eval.prompts.class_names, "For --flyp: a file with one class name a line");
  flags.add("--templates", options.eval.prompts.templates,
            "For --flyp: a file with one prompt a line, {} for the name; by default ImageNet's");
  add_label_flag(flags, options.eval.pairs.table);
  flags.add("--zeroshot-frequency", options.eval_frequency.zero_shot, "Epochs between zero-shot evaluations", kEpochs);
}

void add_optimizer_flags(Flags& flags, TrainOptions& options) {
  OptimizerOptions& optimizer = options.optimizer;
  flags.section("Optimizer");
  flags.add_choice("--opt", optimizer.method, kMethodNames, "The method");
  flags.add("--momentum", optimizer.momentum, "SGD's and Muon's; 0.9 by default", {0, 0.999});
  flags.add("--lr", optimizer.lr,
            "The peak learning rate; 5e-4 by default, and less for trained weights unless --warmup is given",
            kNotNegative);
  flags.add("--beta1", optimizer.beta1, "0.9 by default", kBeta);
  flags.add("--beta2", optimizer.beta2, "0.98 for a CLIP with a ViT, unless LAMB trains it; else 0.999", kBeta);
  flags.add("--eps", optimizer.eps, "1e-6 for such a CLIP and for LAMB, else 1e-8", {1e-30, 1e15});
  flags.add("--wd", optimizer.weight_decay,
            "Weight decay; 0.2 for CLIP, and for a classifier 0.05, or 0 with sgd and adam", kNotNegative);
  flags.add("--grad-clip-norm", optimizer.grad_clip_norm, "The largest norm of the whole gradient", kNotNegative);
  flags.add("--accum-freq", options.accum_freq, "Batches in one update; CLIP contrasts them all with each other",
            {1, 1e6});
  flags.add("--global-batch-size", optimizer.global_batch, "Samples in an update, over all ranks; sets --accum-freq",
            {1, 1 << 24});
  flags.make_rivals("--global-batch-size", "--accum-freq");
  flags.allow_word("--batch-size", "auto", options.finds_batch_size, "the largest that fits, with --global-batch-size");
  flags.add_switch("--grad-checkpointing", options.grad_checkpointing, "Recompute activations to save memory");
  flags.add_switch("--use-bn-sync", options.sync_statistics, "Take BatchNorm's statistics over all ranks");
  flags.add("--seed", options.seed, "Decides the initial weights, the data order and the augmentation");
}

void add_parallel_flags(Flags& flags, TrainOptions& options) {
  ParallelOptions& parallel = options.parallel;
  flags.section("Sharing a model among ranks");
  flags.add_switch("--shard-optimizer", parallel.shards_optimizer, "Split the optimizer's state over the ranks");
  flags.add_switch("--fsdp", parallel.fsdp, "Split the weights and gradients too, and gather each block as it runs");
  flags.add_switch("--fsdp-no-reshard-after-forward", parallel.keeps_after_forward,
                   "Keep a block until its backward pass: more memory, and less traffic");
  flags.add_switch("--fsdp-offload-cpu", options.optimizer.moments_on_host,
                   "Keep the optimizer's moments in host memory");
  flags.add_custom(
      "--fsdp-checkpoint", Flags::Arity::kOne,
      [&options](const Words& words) {
        if (words[0] != "full" && words[0] != "sharded") fail("'", words[0], "' is not one of full, sharded");
        if (words[0] == "sharded")
          options.remarks.emplace_back(
              "--fsdp-checkpoint sharded is not needed: a checkpoint is one file, which is written a tensor at a time");
      },
      "full", "Either way it is one file, which no rank holds whole");
  flags.add("--pipeline-stages", parallel.stages, "Ranks that share one replica, each with some of its blocks",
            {1, 1024});
  flags.add_choice("--grad-reduce-dtype", parallel.reduce_type, kReduceTypeNames, "That in which gradients travel");
}

void add_schedule_flags(Flags& flags, ScheduleOptions& schedule) {
  flags.section("Schedule");
  flags.add("--epochs", schedule.epochs, "Epochs in the whole run", kEpochs);
  flags.add("--warmup", schedule.warmup,
            "Steps of linear warm-up; a tenth of the run for trained weights, unless --lr is given", kNotNegative);
  flags.add("--warmup-fraction", schedule.warmup_fraction, "The same as a share of the run", {0, 1});
  flags.make_rivals("--warmup", "--warmup-fraction");
  flags.add_choice("--lr-scheduler", schedule.decay, kDecayNames, "After the warm-up");
  flags.add("--epochs-cooldown", schedule.cooldown_epochs, "The length of const-cooldown's decay", kEpochs);
  flags.add("--lr-cooldown-end", schedule.cooldown_end, "The rate that it ends at", kNotNegative);
  flags.add("--lr-cooldown-power", schedule.cooldown_power, "Its exponent", kNotNegative);
  flags.add_switch("--skip-scheduler", schedule.skip, "Keep the rate constant, with no warm-up");
  flags.add("--stop-after-steps", schedule.stop_after_steps, "Save and exit at this step, with the schedule unchanged",
            kPositiveCount);
}

void add_run_flags(Flags& flags, TrainOptions& options) {
  RunOptions& run = options.run;
  flags.section("Logs and checkpoints");
  flags.add_switch("--dry-run", run.is_dry_run,
                   "Take a few steps, print the run's memory, speed, time and disk, and write nothing");
  flags.add("--logs", run.logs, "The folder of runs; 'none' writes nothing");
  flags.add("--name", run.name, "This run's folder in it; by default the time and the main settings");
  flags.add_custom(
      "--resume", Flags::Arity::kAtMostOne, [&run](const Words& words) { parse_resume(words, run); }, "None",
      "A checkpoint, or 'latest' for this run's newest");
  flags.add("--save-frequency", run.save.frequency, "Epochs between checkpoints; the last is always saved", kEpochs);
  flags.add("--save-every-n-steps", run.save.every_n_steps, "Steps between saves to epoch_latest.pt; 0 is never",
            kNotNegative);
  flags.add("--save-every-minutes", run.save.every_minutes, "The same in minutes", kNotNegative);
  flags.add_switch("--save-most-recent", run.save.most_recent, "Also write epoch_latest.pt after each epoch");
  flags.add_switch("--delete-previous-checkpoint", run.save.delete_previous, "Once the next one is written");
  flags.add_boolean("--minimal-disk", run.save.keeps_least,
                    "Keep one state to resume from, and only the weights in best.pt");
  flags.add_custom(
      "--keep-best", Flags::Arity::kAtMostOne,
      [&options](const Words& words) { options.best_metric = parse_metric(join(words)); }, "None",
      "Keep the state with the best evaluation as best.pt: by a key of results.jsonl, mean_recall, auto or none");
  flags.add("--log-every-n-steps", run.log_every_n_steps, "Steps between log lines", kPositiveCount);
  flags.add_custom(
      "--report-to", Flags::Arity::kOne, [&run](const Words& words) { parse_report_to(words[0], run); }, "",
      "tensorboard, wandb, both with a comma, or all");
  flags.add("--wandb-project-name", run.wandb.project, "The project in Weights & Biases");
  flags.add_custom(
      "--wandb-notes", Flags::Arity::kOne, [&run](const Words& words) { run.wandb.notes = words[0]; }, "",
      "The run's notes there");
  add_name_flag(flags, "--remote-sync", run.remote.folder,
                "Keeps a copy of the run in s3://BUCKET/PATH/NAME, which --resume latest looks at too");
  flags.add("--remote-sync-frequency", run.remote.seconds, "Seconds between its uploads", {1, 1e9});
  flags.add_custom(
      "--remote-sync-protocol", Flags::Arity::kOne,
      [&options](const Words& words) {
        if (words[0] != "s3" && words[0] != "fsspec") fail("'", words[0], "' is not one of s3, fsspec");
        if (words[0] == "fsspec")
          options.remarks.emplace_back(
              "--remote-sync-protocol fsspec differs from open_clip: the aws command makes the copy, and only to S3");
      },
      "s3", "Either way the aws command makes the copy");
}

void remark_on_step_flags(const Flags& flags, Words& remarks) {
  Words given{"--lr", "--epochs", "--training-steps", "--opt", "--wd", "--aug-cfg", "--label-smoothing", "--mixup"};
  std::erase_if(given, [&](const std::string& name) { return !flags.was_given(name); });
  if (!given.empty()) remarks.push_back(concat("--linear-probe takes no steps, and so has no use for ", join(given)));
}

TaskKind task_of(std::span<const std::string> arguments, const Recipe& recipe) try {
  return from_name(kTaskNames, peek(arguments, "--task", 4).value_or(recipe.task.value_or("contrastive")));
} catch (const Error& error) {
  fail_usage("--task: ", error.what());
}

}  // namespace

std::optional<TrainOptions> read_train_flags(std::span<const std::string> arguments) {
  std::string config = peek_recipe(arguments);
  const Recipe recipe = read_recipe(config);
  TrainOptions options{.task = task_of(arguments, recipe)};
  const bool classifies = options.task == TaskKind::kClassify;
  if (classifies) options.augment = parse_aug_cfg({}, /*for_classifier=*/true);
  if (classifies) options.schedule.warmup = 0;
  Flags flags(
      "train",
      "Trains CLIP with the flags of open_clip_train.main, or a classifier: see --task classify --help. With no "
      "training data, evaluates once.",
      classifies
          ? "diptych train --task classify --model google/vit-base-patch16-224 --train-data pets --epochs 3 --lr 1e-4"
          : "diptych train --model ViT-B-32 --train-data 'cc3m/{00000..00331}.tar' --warmup 2000 --name first");
  flags.section("Task");
  flags.add_choice("--task", options.task, kTaskNames, "What is learned");
  flags.add("--config", config,
            "A YAML file of flags, which those given here override; or one of " + join(recipe_names()));
  flags.offer([](auto /*arguments*/) { return recipe_names(); });
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_data_flags(flags, options);
  add_optimizer_flags(flags, options);
  add_tuning_flags(flags, options);
  add_parallel_flags(flags, options);
  add_schedule_flags(flags, options.schedule);
  add_run_flags(flags, options);
  add_launch_flags(flags, options.launch, options.runtime);
  if (classifies) add_classify_flags(flags, options);
  if (!classifies) add_contrastive_flags(flags, options.contrastive, options.model, options.remarks);
  add_inert_flags(flags, options.remarks);
  for (const auto& [name, words, origin] : recipe.flags) flags.preset(name, words, origin);
  if (!flags.parse(arguments)) return std::nullopt;

  // One set of flags says how to read both the training and the validation data.
  options.data.type = options.eval.pairs.type;
  options.data.table = options.eval.pairs.table;
  options.data.shards.reading = options.eval.pairs.shards.reading;
  options.loader.stall_seconds = options.run.remote.stall_seconds = options.launch.stall_seconds;
  options.schedule.is_warmup_chosen = flags.was_given("--warmup") || options.schedule.warmup_fraction;
  options.is_batch_size_chosen = flags.was_given("--batch-size");
  if (options.model.sigmoid_loss) options.contrastive.sigmoid_loss = true;
  options.eval.prompts.encoding = options.data.table.encoding;
  if (options.classify.linear_probe) remark_on_step_flags(flags, options.remarks);
  options.params = flags.values();
  return options;
}

}  // namespace diptych::cli
