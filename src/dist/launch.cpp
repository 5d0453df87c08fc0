#include "dist/launch.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "base/signals.h"
#include "dist/agreement.h"
#include "dist/placement.h"
#include "dist/rendezvous.h"
#include "dist/watch.h"
#include "io/cores.h"

namespace diptych {
namespace {

// While they start there is nothing to save, so a signal need only reach the others if the rendezvous is this soon.
constexpr unsigned kSecondsToPassASignalOn = 10;

// Ranks that may run on the same cores would each start a thread for every one.
void share_cores(const Group& group) {
  const CoreLimits limits = find_core_limits();
  const auto sharing = static_cast<int>(ranks_sharing(group, join(limits.cores)));
  set_own_cores(share_of(limits, sharing, ranks_sharing(group, limits.quota.cgroup)));
  if (environment("OMP_NUM_THREADS").empty()) at::set_num_threads(std::max(1, at::get_num_threads() / sharing));
}

// Returns the exit status that the ranks have agreed on.
int run_job(const Group& group, const Placement& placement, const std::function<void(const Group&)>& job) try {
  job(group);
  return 0;
} catch (const AgreedError& error) {
  if (placement.local_rank.value_or(0) == 0) log::fatal(error.what());
  return error.status();
} catch (const Stopped& stopped) {
  return stopped.status();
}

int run_among_others(const Placement& placement, const LaunchOptions& options,
                     const std::function<void(const Group&)>& job) {
  defer_stop_signals(kSecondsToPassASignalOn);
  const Rendezvous ranks = rendezvous(placement, options);
  try {
    share_cores(ranks.group);
    const int status = run_job(ranks.group, placement, job);
    together(ranks.group, [] {});  // A launcher may end them all as soon as one has gone.
    ranks.watch->close();
    return status;
  } catch (const LostRank& error) {
    log::fatal(error.what());
  } catch (const std::exception& error) {
    log::fatal(concat("rank ", placement.rank, ": ", describe(error)));
    ranks.watch->raise(Watch::Trouble::kOwnError, describe(error));
  }
  std::_Exit(1);  // The backend's destructor would wait for collectives that can no longer end.
}

}  // namespace

void run_on_ranks(const LaunchOptions& options, const std::function<void(const Group&)>& job) {
  // Sums that an NVSwitch makes differ from call to call, so a resumed run would not end bit-identical. NCCL reads this
  // later, but only now is there no other thread to read the environment.
  setenv("NCCL_NVLS_ENABLE", "0", /*overwrite=*/0);
  Placement placement = find_placement(options);
  if (options.nproc > 1) placement = fork_ranks(placement, options);
  log::set_rank(placement.rank);
  const int status =
      placement.ranks == 1 ? run_job(Group(), placement, job) : run_among_others(placement, options, job);
  if (status != 0) throw Exit(status);
}

}  // namespace diptych
