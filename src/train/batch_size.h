#pragma once

#include "train/run_state.h"

// `--batch-size auto`.
namespace diptych {

// The micro-batch sizes that a replica's part of the global batch allows, from the smallest up.
std::vector<int64_t> possible_batch_sizes(const TrainOptions& options, int64_t replicas);

// The largest of `sizes` that every rank has the memory for, or else the smallest. It runs blank batches that double in
// size through `run`, which is left unfit for training, until the memory of a sample is known.
int64_t largest_batch_that_fits(RunState& run, const std::vector<int64_t>& sizes, int64_t samples_per_replica);

}  // namespace diptych
