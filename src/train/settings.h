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

// For a run that starts from trained weights: a low rate and a short warm-up, unless a flag has set either. A
// random head needs a higher rate.
Choices for_fine_tuning(Choices choices, bool may_have_random_head);

// CLIP has open_clip's defaults, which for Adam depend on the image tower.
UpdateRule update_rule(const OptimizerOptions& given, TaskKind task, bool is_vit_clip);

// `params`, with what was chosen where the flags left it open.
Params with_choices(Params params, const std::string& model_name, const Runtime& runtime, const UpdateRule& rule,
                    const ScheduleOptions& schedule, int64_t ranks);
std::string default_run_name(const Params& chosen, const LoaderOptions& loader);

}  // namespace diptych
