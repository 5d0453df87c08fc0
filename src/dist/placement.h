#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dist/options.h"

namespace diptych {

// A process's place in its job.
struct Placement {
  int64_t rank = 0;
  int64_t ranks = 1;
  std::optional<int64_t> local_rank;  // On its machine. If the launcher does not say, it follows from the host names.

  // The rendezvous: a store that rank 0 serves, unless the launcher does.
  std::string host;
  uint16_t port = 0;
  bool launcher_serves = false;
  std::optional<int> listener;  // A socket that is bound there already.
  std::string attempt;          // Tells a launcher's restarts apart.
};

// From the variables of torchrun, Open MPI, MPICH and Slurm. Fails if there are several ranks and no rendezvous.
Placement find_placement(const LaunchOptions& options);

// The first of a Slurm host list such as `gpu[07-12,15],login1`.
std::string first_host(std::string_view list);

// Splits this process into `options.nproc` ranks and returns in each with its own placement. The original stays to pass
// signals on and to see them all end, and then throws Exit. Only OpenMP's threads may have been started.
Placement fork_ranks(Placement outer, const LaunchOptions& options);

}  // namespace diptych
