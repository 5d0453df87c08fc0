#pragma once

#include "dist/group.h"
#include "dist/placement.h"

namespace diptych {

struct Rendezvous {
  Group group;
  std::shared_ptr<Watch> watch;
};

// Connects several ranks over Gloo. Fails, naming the absent ones, if they have not all come in time.
Rendezvous rendezvous(const Placement& placement, const LaunchOptions& options);

}  // namespace diptych
