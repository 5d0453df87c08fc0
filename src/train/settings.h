#pragma once

#include "device/runtime.h"
#include "train/options.h"

// What follows from a run's flags.
namespace diptych {

// Works out the settings that follow from others, and fails on those that cannot go together.
void settle_options(TrainOptions& options, int64_t ranks);

// Those that all ranks must agree on, one a line. Paths may differ from machine to machine, and only the lead's name
// and checkpoint count.
std::string shared_flags(const TrainOptions& options);

void remark_on_batch_norm(const TrainOptions& options, bool has_batch_norm, int64_t ranks);

// CLIP has open_clip's defaults, which depend on whether the model's name has "vit" in it.
UpdateRule update_rule(const TrainOptions& options, const std::string& model_name);
std::string default_run_name(const TrainOptions& options, const std::string& model_name, double lr);

// Fills in the settings that the flags left open.
void record_choices(std::map<std::string, std::string>& params, const std::string& model_name, const Runtime& runtime,
                    const UpdateRule& rule, int64_t ranks);

}  // namespace diptych
