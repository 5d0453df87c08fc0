#pragma once

#include "train/run_state.h"

namespace diptych {

// Reads a few batches and takes a few steps, and says what the whole run would take. A collective.
std::string dry_run(RunState& run, const RunOptions& options, bool keeps_best);

}  // namespace diptych
