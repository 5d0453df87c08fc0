#pragma once

#include <optional>
#include <vector>

#include "io/file.h"
#include "train/options.h"

namespace diptych {

// Fails if a run would replace a file that no run has written, or one of the `weights` that it reads. The checkpoint
// that is `resumed` may give way to its successor.
void check_run_replaces_nothing(const RunOptions& options, const std::vector<fs::path>& weights,
                                const std::optional<fs::path>& resumed);

// Makes the folder of the `step_N`, so that a wrong path shows at the start. Warns a new run of what it will overwrite.
void prepare_step_folders(const fs::path& folder, bool resumes);

}  // namespace diptych
