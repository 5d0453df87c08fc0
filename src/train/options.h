#pragma once

#include <map>

#include "data/loader.h"
#include "device/options.h"
#include "dist/options.h"
#include "eval/options.h"
#include "models/clip/locks.h"
#include "nn/drop_rates.h"
#include "nn/lora/options.h"
#include "optim/schedule.h"
#include "parallel/options.h"
#include "pretrained/request.h"
#include "train/tuning/tuning.h"

namespace diptych {

enum class TaskKind : uint8_t { kContrastive, kClassify };
inline constexpr Names<TaskKind, 2> kTaskNames{
    {{"contrastive", TaskKind::kContrastive}, {"classify", TaskKind::kClassify}}};

enum class HeadInit : uint8_t { kProbe, kRandom };
inline constexpr Names<HeadInit, 2> kHeadInitNames{{{"probe", HeadInit::kProbe}, {"random", HeadInit::kRandom}}};

struct ClassifyOptions {
  ClassifierChanges model;
  bool linear_probe = false;          // Fit a new head to the frozen encoder, and take no steps.
  std::optional<HeadInit> head_init;  // Of a new head that takes steps. By default a probe, for CLIP's weights.
  std::string templates;              // A file, for a probe's prompts.
  std::optional<int64_t> classes;
  std::string class_names;                 // A file.
  std::string dataset_path;                // A folder with the training and the validation data.
  std::optional<int64_t> generated_steps;  // In an epoch of synthetic data.
  DropRates drop;
  double label_smoothing = 0;
  bool mixup = false;
  double mixup_alpha = 0.5;
  int64_t mixup_group = 8;
  std::optional<int64_t> ipus_per_replica;
};

struct ContrastiveOptions {
  std::optional<bool> sigmoid_loss;  // If empty: for a model with a logit bias, and no teacher.
  Locks frozen;
  bool freeze_statistics = false;  // Of a frozen image tower's BatchNorm.
  double contrastive_weight = 1;   // CoCa's two.
  double caption_weight = 2;
  ModelRequest teacher;

  bool has_teacher() const { return !teacher.model.empty() || !teacher.pretrained.empty(); }
};

struct OptimizerOptions {
  Method method = Method::kAdamW;
  std::optional<double> lr, beta1, beta2, eps, weight_decay, momentum;  // See `update_rule` for their defaults.
  std::optional<double> grad_clip_norm;
  std::optional<int64_t> global_batch;  // Decides `accum_freq`.
  bool moments_on_host = false;
};

struct ScheduleOptions {
  int64_t epochs = 32;
  std::optional<int64_t> steps;   // In the place of epochs.
  int64_t device_iterations = 1;  // Steps that share a rate and a log line.
  int64_t warmup = 10000;
  std::optional<double> warmup_fraction;  // Of the run, in the place of that.
  bool is_warmup_chosen = false;          // By a flag.
  Decay decay = Decay::kCosine;
  std::optional<int64_t> cooldown_epochs;
  double cooldown_end = 0;
  double cooldown_power = 1;
  bool skip = false;
  std::optional<int64_t> stop_after_steps;
};

struct SaveOptions {
  int64_t frequency = 1;  // In epochs. The last is saved whatever this says.
  bool most_recent = false;
  bool delete_previous = false;
  bool keeps_least = false;   // One state to resume, and a best.pt of weights alone.
  int64_t every_n_steps = 0;  // 0 is never, in both.
  double every_minutes = 10;
  std::optional<std::string> step_folder;  // Where `step_N` goes. An empty one turns all saving off.
  int64_t step_interval = 0;

  bool is_off() const { return step_folder && step_folder->empty(); }
};

struct RemoteOptions {
  std::string folder;  // s3://bucket/path, which gets a folder for each run. Empty for none.
  int64_t seconds = 300;
  double stall_seconds = 600;
};

struct WandbOptions {
  bool wanted = false;
  std::string project = "open-clip";
  std::string notes;
  std::string run_name;  // If empty, the run's own.
};

struct RunOptions {
  std::string logs = "./logs/";  // "none" writes nothing.
  std::string name;
  std::string resume;            // A file, or "latest".
  bool resume_is_blank = false;  // As from a script's `--resume $(ls -t ...)` before there is a checkpoint.
  SaveOptions save;
  bool evaluate_first = false;
  bool is_dry_run = false;
  int64_t log_every_n_steps = 100;
  bool tensorboard = false;
  WandbOptions wandb;
  RemoteOptions remote;

  bool keeps_logs() const { return !logs.empty() && ascii_lower(logs) != "none"; }
};

// In epochs; 0 is never. The last epoch is always due.
struct EvalFrequency {
  int64_t zero_shot = 2;
  int64_t validation = 1;
};

inline bool is_due(int64_t frequency, int64_t epoch, bool is_last) {
  return frequency > 0 && (epoch % frequency == 0 || is_last);
}

// What either task is set up from: the model, its data and its evaluations.
struct SetupOptions {
  ModelRequest model;
  PairsSpec data;
  LoaderOptions loader;
  AugmentConfig augment;
  int64_t accum_freq = 1;
  ParallelOptions parallel;
  EvalSets eval;
  EvalFrequency eval_frequency;
  std::string best_metric;  // By which best.pt is chosen. Empty for none; "auto" until the options are settled.
  int64_t seed = 0;
  double max_bad_fraction = 0.01;
  LoraOptions lora;
  Tuning tuning;
  bool labels_as_prompts = false;  // FLYP: a CLIP model's data has labels, and is validated zero-shot.
  bool grad_checkpointing = false;
  bool sync_statistics = false;

  bool holds_out() const {
    return tuning.val_fraction > 0 && !data.address.empty() && data.type != DatasetType::kSynthetic &&
           !data.shards.resampled && !eval.has_pairs() && !eval.has_zero_shot();
  }
  bool has_training_data() const { return !data.address.empty() || data.type == DatasetType::kSynthetic; }
};

// For params.txt: every flag under open_clip's name for it.
using Params = std::map<std::string, std::string>;

struct TrainOptions : SetupOptions {
  TaskKind task = TaskKind::kContrastive;
  ContrastiveOptions contrastive;
  ClassifyOptions classify;
  RuntimeOptions runtime;
  LaunchOptions launch;
  OptimizerOptions optimizer;
  ScheduleOptions schedule;
  RunOptions run;
  bool finds_batch_size = false;      // `loader.batch_size` is then for `train` to set.
  bool is_batch_size_chosen = false;  // By a flag or a recipe.
  Params params;
  std::vector<std::string> remarks;  // On the flags, to be logged once for all ranks.
};

}  // namespace diptych
