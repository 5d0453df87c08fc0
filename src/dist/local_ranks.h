#pragma once

#include "dist/placement.h"

namespace diptych {

// Splits this process into `options.nproc` ranks and returns in each with its own placement. The original stays to pass
// signals on and to see them all end, and then throws Exit. Only OpenMP's threads may have been started.
Placement fork_ranks(Placement outer, const LaunchOptions& options);

}  // namespace diptych
