#pragma once

#include "cli/flags.h"
#include "train/options.h"

namespace diptych::cli {

// Empty if the help was asked for, and printed.
std::optional<TrainOptions> read_train_flags(std::span<const std::string> arguments);

// The flags that only one task has. They are added after those that both have.
void add_contrastive_flags(Flags& flags, ContrastiveOptions& own, ModelRequest& model, Words& remarks);
void add_classify_flags(Flags& flags, TrainOptions& options);

}  // namespace diptych::cli
