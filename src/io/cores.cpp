#include "io/cores.h"

#include <sched.h>

#include <algorithm>
#include <atomic>

#include "base/strings.h"
#include "io/cgroups.h"

namespace diptych {
namespace {

// The most that Linux can be built for. It refuses a mask that is shorter than its own.
constexpr int kMostCores = 8192;

std::atomic<int64_t> cores_of_this_rank = 0;

// Both versions give microseconds in each period. No limit is "max" in version 2, and -1 in version 1.
double quota_in(const fs::path& folder) {
  std::string text = text_or_nothing(folder / "cpu.max");
  if (text.empty())
    text = text_or_nothing(folder / "cpu.cfs_quota_us") + " " + text_or_nothing(folder / "cpu.cfs_period_us");
  const std::vector<std::string_view> words = split(text, " ");
  const double time = parse_double(words.front()).value_or(0), period = parse_double(words.back()).value_or(0);
  return words.size() == 2 && time > 0 && period > 0 ? time / period : INFINITY;
}

}  // namespace

CpuQuota read_cpu_quota(const fs::path& proc) {
  CpuQuota tightest;
  for (const fs::path& folder : cgroup_folders("cpu", proc)) {
    if (const double cores = quota_in(folder); cores < tightest.cores) tightest = {cores, folder};
  }
  return tightest;
}

CoreLimits find_core_limits() {
  CoreLimits limits{.quota = read_cpu_quota()};
  std::vector<cpu_set_t> mask(kMostCores / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  sched_getaffinity(0, bytes, mask.data());
  for (int core = 0; core < kMostCores; ++core) {
    if (CPU_ISSET_S(core, bytes, mask.data())) limits.cores.push_back(core);
  }
  return limits;
}

int64_t share_of(const CoreLimits& limits, int64_t sharing_cores, int64_t sharing_quota) {
  const double share = std::min(static_cast<double>(limits.cores.size()) / static_cast<double>(sharing_cores),
                                limits.quota.cores / static_cast<double>(sharing_quota));
  return std::max<int64_t>(1, static_cast<int64_t>(share));
}

int64_t own_cores() {
  const int64_t shared_out = cores_of_this_rank;
  return shared_out > 0 ? shared_out : share_of(find_core_limits(), 1, 1);
}

void set_own_cores(int64_t count) { cores_of_this_rank = count; }

}  // namespace diptych
