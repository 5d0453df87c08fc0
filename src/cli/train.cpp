#include "train/train.h"

#include "cli/commands.h"
#include "cli/train_flags.h"

namespace diptych::cli {

void run_train(std::span<const std::string> arguments) {
  if (const std::optional<TrainOptions> options = read_train_flags(arguments)) train(*options);
}

}  // namespace diptych::cli
