#pragma once

#include "dist/group.h"
#include "dist/options.h"

namespace diptych {

// Runs `job` as one of the ranks that this process was started among, or that it starts. A failure on one rank ends
// them all. For a program's main thread, before it starts any other.
void run_on_ranks(const LaunchOptions& options, const std::function<void(const Group&)>& job);

}  // namespace diptych
