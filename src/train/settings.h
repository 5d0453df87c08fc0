#pragma once

#include "device/runtime.h"
#include "train/checkpoints/checkpoint.h"
#include "train/options.h"

// What follows from a run's flags.
namespace diptych {

// `given`, with the settings that follow from others. Fails on those that cannot go together.
TrainOptions settled_options(const TrainOptions& given, int64_t ranks);

// The part of that which decides `parallel.stages`.
void settle_stages(TrainOptions& options, int64_t ranks);

// Gives a run that is resumed the Tuning and the LoRA that it began with.
void keep_tuning(TrainOptions& options, const TrainingState& resumed);

// Settles `best_metric`, once it is known whether there is data to validate on. See `choose_metric`.
void settle_evaluations(TrainOptions& options, bool has_validation, const std::string& earlier_metric);

// Lowers a --batch-size that no flag has chosen, for data that is too small for it.
void fit_batch_to_data(TrainOptions& options, const Source& data, int64_t replicas);

// For the message after running out of memory.
std::string ways_to_save_memory(const TrainOptions& options, int64_t ranks);

// Those that all ranks must agree on, one a line. Paths may differ from machine to machine, and only rank 0's name and
// checkpoint count.
std::string shared_flags(const Params& params);

void remark_on_batch_norm(const SetupOptions& options, bool has_batch_norm, int64_t ranks);

// The options in which a run's starting point decides what the flags leave open.
struct Choices {
  RuntimeOptions runtime;
  ContrastiveOptions contrastive;
  OptimizerOptions optimizer;
  ScheduleOptions schedule;
};

// As the checkpoint that is resumed had them. Bare weights decide nothing.
Choices as_resumed(Choices choices, const TrainingState& resumed, bool trains);

// For a run that starts from trained weights: a low rate and a short warm-up, unless a flag has set either. A random
// head or an adapter needs a higher rate.
Choices for_fine_tuning(Choices choices, bool has_new_parts);

// CLIP has open_clip's defaults, which for Adam depend on the image tower.
UpdateRule update_rule(const OptimizerOptions& given, TaskKind task, bool is_vit_clip);

// `params`, with what was chosen where the flags left it open.
Params with_choices(Params params, const std::string& model_name, const Runtime& runtime, const UpdateRule& rule,
                    const ScheduleOptions& schedule, int64_t ranks);
std::string default_run_name(const Params& chosen, const LoaderOptions& loader);

}  // namespace diptych
