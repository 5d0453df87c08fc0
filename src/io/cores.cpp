#include "io/cores.h"

#include <sched.h>

#include <algorithm>
#include <atomic>

#include "base/error.h"

namespace diptych {
namespace {

// The most that Linux can be built for. It refuses a mask that is shorter than its own.
constexpr int kMostCores = 8192;

std::atomic<int64_t> cores_of_this_rank = 0;

std::string text_or_nothing(const fs::path& file) try {
  return std::string(trim(read_file(file)));
} catch (const Error&) {
  return {};
}

bool lists_cpu(std::string_view controllers) { return std::ranges::count(split(controllers, ","), "cpu") > 0; }

// Both versions give microseconds in each period. No limit is "max" in version 2, and -1 in version 1.
double quota_in(const fs::path& folder) {
  std::string text = text_or_nothing(folder / "cpu.max");
  if (text.empty())
    text = text_or_nothing(folder / "cpu.cfs_quota_us") + " " + text_or_nothing(folder / "cpu.cfs_period_us");
  const std::vector<std::string_view> words = split(text, " ");
  const double time = parse_double(words.front()).value_or(0), period = parse_double(words.back()).value_or(0);
  return words.size() == 2 && time > 0 && period > 0 ? time / period : INFINITY;
}

// A line of `cgroup` is `number:controllers:path`, with no controllers in version 2.
fs::path own_cgroup(std::string_view cgroups, bool is_version_2) {
  for (const std::string_view line : split_lines(cgroups)) {
    const std::vector<std::string_view> fields = split(line, ":");
    if (fields.size() >= 3 && (is_version_2 ? fields[1].empty() : lists_cpu(fields[1])))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return {};
}

// The groups from a mount's own down to the process's. A line of `mountinfo` is
// `id parent device root place options ... - type source options`, and in a container `root` is the container's group.
std::vector<fs::path> cgroup_folders(std::string_view mount, std::string_view cgroups) {
  const std::vector<std::string_view> fields = split(mount, " ");
  if (fields.size() < 10) return {};
  const std::string_view type = fields[fields.size() - 3];
  if (type != "cgroup2" && (type != "cgroup" || !lists_cpu(fields.back()))) return {};
  std::vector<fs::path> folders{fields[4]};
  for (const fs::path& name : own_cgroup(cgroups, type == "cgroup2").lexically_relative(fields[3])) {
    if (name == "..") return {};
    if (name != ".") folders.push_back(folders.back() / name);
  }
  return folders;
}

}  // namespace

CpuQuota read_cpu_quota(const fs::path& proc) {
  const std::string cgroups = text_or_nothing(proc / "cgroup"), mounts = text_or_nothing(proc / "mountinfo");
  CpuQuota tightest;
  for (const std::string_view mount : split_lines(mounts)) {
    for (const fs::path& folder : cgroup_folders(mount, cgroups)) {
      if (const double cores = quota_in(folder); cores < tightest.cores) tightest = {cores, folder};
    }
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
