#pragma once

#include <span>

#include "train/options.h"

namespace diptych::cli {

// Empty if the help was asked for, and printed.
std::optional<TrainOptions> read_train_flags(std::span<const std::string> arguments);

}  // namespace diptych::cli
