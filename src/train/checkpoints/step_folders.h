#pragma once

#include "formats/value.h"
#include "io/file.h"

// `<folder>/step_N/checkpoint.pt`: checkpoints by step, outside the run's folder.
namespace diptych {

// Makes the folder, so that a wrong path shows at the start. Warns a new run of what it will overwrite there.
void prepare_step_folders(const fs::path& folder, bool resumes);

// One file under each of these numbers.
void save_step_folders(const fs::path& folder, const std::vector<int64_t>& numbers, const Value& checkpoint);

}  // namespace diptych
