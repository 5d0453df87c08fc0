#pragma once

#include "models/clip.h"
#include "optim/rule.h"
#include "train/options.h"

// What follows from a run's flags.
namespace diptych {

// Fails on flags that cannot go together.
void check_options(const TrainOptions& options);

// Those that all ranks must agree on, one a line. Paths may differ from machine to machine, and only the lead's name
// and checkpoint count.
std::string shared_flags(const TrainOptions& options);

UpdateRule update_rule(const OptimizerOptions& given, const std::string& model_name);
std::string default_run_name(const TrainOptions& options, const std::string& model_name, double lr);

// Fills in the settings that the flags left open.
void record_choices(std::map<std::string, std::string>& params, const Clip& model, const Runtime& runtime,
                    const UpdateRule& rule, int64_t ranks);

}  // namespace diptych
