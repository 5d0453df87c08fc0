#pragma once

#include "cli/flags.h"
#include "image/augment.h"
#include "train/options.h"

namespace diptych::cli {

// Empty if the help was asked for, and printed.
std::optional<TrainOptions> read_train_flags(std::span<const std::string> arguments);

// The flags that only one task has. They are added after those that both have.
void add_contrastive_flags(Flags& flags, ContrastiveOptions& own, ModelRequest& model, Words& remarks);
void add_tuning_flags(Flags& flags, TrainOptions& options);
void add_classify_flags(Flags& flags, TrainOptions& options);

// The rest of open_clip's training flags. Each is either accepted with a line that says how it differs or why it is
// not needed, or refused by name unless it is given its default.
// `remarks` gets a line for each of the first kind that is given.
void add_inert_flags(Flags& flags, Words& remarks);

// Flags of Graphcore's ViT example that are accepted in the same way.
void add_ipu_flags(Flags& flags, Words& remarks);

// Reads the `key=value` words of `--aug-cfg`, whose values are Python literals. The keys are those of open_clip, or
// for a classifier those of timm's `create_transform`.
AugmentConfig parse_aug_cfg(const Words& words, bool for_classifier = false);

}  // namespace diptych::cli
