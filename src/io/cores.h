#pragma once

#include <cmath>
#include <vector>

#include "io/file.h"

// How many cores this process can keep busy.
namespace diptych {

// The tightest limit on processor time among a process's control group and those above it.
struct CpuQuota {
  double cores = INFINITY;
  std::string cgroup;  // The folder of the group that sets it.
};

// From `proc/cgroup` and `proc/mountinfo`, for either version of cgroups. What cannot be read sets no limit.
CpuQuota read_cpu_quota(const fs::path& proc = "/proc/self");

struct CoreLimits {
  std::vector<int> cores;  // That the process may run on.
  CpuQuota quota;
};
CoreLimits find_core_limits();

// One rank's part, if so many ranks have the same cores and so many the same quota. At least 1.
int64_t share_of(const CoreLimits& limits, int64_t sharing_cores, int64_t sharing_quota);

// All that the limits allow, until the ranks have shared them out.
int64_t own_cores();
void set_own_cores(int64_t count);

}  // namespace diptych
