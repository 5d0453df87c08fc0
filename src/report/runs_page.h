#pragma once

#include <string>
#include <vector>

#include "io/file.h"

namespace diptych::report {

// The curves, last results and flags of runs, side by side. Each is what `read_run_log` takes.
void write_runs_page(const fs::path& output, const std::vector<std::string>& paths);

}  // namespace diptych::report
