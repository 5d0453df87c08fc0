#pragma once

#include "device/runtime.h"
#include "train/checkpoint.h"
#include "train/options.h"

// What follows from a run's flags.
namespace diptych {

// Works out the settings that follow from others, and fails on those that cannot go together.
void settle_options(TrainOptions& options, int64_t ranks);

// Those that all ranks must agree on, one a line. Paths may differ from machine to machine, and only rank 0's name
// and checkpoint count.
std::string shared_flags(const TrainOptions& options);

void remark_on_batch_norm(const TrainOptions& options, bool has_batch_norm, int64_t ranks);

// Fills in what the flags left open from the checkpoint that is resumed.
void keep_settings(const TrainingState& resumed, TrainOptions& options);

// For a run that starts from trained weights: a low rate and a short warm-up, unless a flag has set either.
void choose_fine_tuning(TrainOptions& options);

// CLIP has open_clip's defaults, which for Adam depend on the image tower.
UpdateRule update_rule(const TrainOptions& options, bool is_vit_clip);
std::string default_run_name(const TrainOptions& options, const std::string& model_name, double lr);

// Fills in the settings that the flags left open.
void record_choices(TrainOptions& options, const std::string& model_name, const Runtime& runtime,
                    const UpdateRule& rule, int64_t ranks);

}  // namespace diptych
