#pragma once

#include <map>

#include "data/loader.h"
#include "device/options.h"
#include "dist/options.h"
#include "eval/options.h"
#include "models/request.h"
#include "optim/schedule.h"

namespace diptych {

struct OptimizerOptions {
  // If empty: open_clip's defaults, which depend on whether the model's name has "vit" in it.
  std::optional<double> lr, beta1, beta2, eps;
  double weight_decay = 0.2;
  std::optional<double> grad_clip_norm;
  int64_t accum_freq = 1;
  bool sharded = false;
};

struct ScheduleOptions {
  int64_t epochs = 32;
  int64_t warmup = 10000;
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
  int64_t every_n_steps = 0;  // 0 is never, in both.
  double every_minutes = 10;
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
};

struct RunOptions {
  std::string logs = "./logs/";  // "none" writes nothing.
  std::string name;
  std::string resume;            // A file, or "latest".
  bool resume_is_blank = false;  // As from a script's `--resume $(ls -t ...)` before there is a checkpoint.
  SaveOptions save;
  int64_t log_every_n_steps = 100;
  bool tensorboard = false;
  WandbOptions wandb;
  RemoteOptions remote;

  bool keeps_logs() const { return !logs.empty() && ascii_lower(logs) != "none"; }
};

// In epochs; 0 is never. The last epoch is always due.
struct EvalFrequency {
  int64_t zero_shot = 2;
  int64_t retrieval = 1;
};

struct TrainOptions {
  ModelRequest model;
  RuntimeOptions runtime;
  LaunchOptions launch;
  LoaderOptions loader;
  PairsSpec data;
  AugmentConfig augment;
  OptimizerOptions optimizer;
  ScheduleOptions schedule;
  RunOptions run;
  EvalSets eval;
  EvalFrequency eval_frequency;
  double max_bad_fraction = 0.01;
  int64_t seed = 0;
  bool grad_checkpointing = false;
  std::map<std::string, std::string> params;  // For params.txt: every flag under open_clip's name for it.
  std::vector<std::string> remarks;           // On the flags, to be logged once for all ranks.

  bool has_training_data() const { return !data.address.empty() || data.type == DatasetType::kSynthetic; }
};

}  // namespace diptych
