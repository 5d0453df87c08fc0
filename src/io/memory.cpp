#include "io/memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <fstream>

#include "base/strings.h"
#include "io/cgroups.h"

namespace diptych {
namespace {

// From a file with lines such as `name: 12 kB` or `name 12288`.
std::optional<int64_t> bytes_named(const fs::path& file, std::string_view name) {
  const std::string text = text_or_nothing(file);
  for (const std::string_view line : split_lines(text)) {
    if (!line.starts_with(name)) continue;
    const std::optional<int64_t> number = parse_int(split(trim(line.substr(name.size())), " ")[0]);
    return number && line.ends_with("kB") ? *number << 10 : number;
  }
  return std::nullopt;
}

// Pages of files count as used, though the kernel gives them up.
int64_t left_in_cgroup(const fs::path& folder) {
  const bool is_version_2 = is_file(folder / "memory.max");
  const auto limit = parse_int(text_or_nothing(folder / (is_version_2 ? "memory.max" : "memory.limit_in_bytes")));
  return limit ? *limit - bytes_named(folder / "memory.stat", is_version_2 ? "anon " : "total_rss ").value_or(0)
               : INT64_MAX;
}

}  // namespace

int64_t peak_memory() { return bytes_named("/proc/self/status", "VmHWM:").value_or(0); }

void forget_peak_memory() { std::ofstream("/proc/self/clear_refs") << 5; }

int64_t available_memory(const fs::path& proc) {
  int64_t left = bytes_named(proc / "meminfo", "MemAvailable:").value_or(INT64_MAX);
  for (const fs::path& folder : cgroup_folders("memory", proc / "self")) left = std::min(left, left_in_cgroup(folder));
  return left;
}

int64_t memory_left_by_ulimit() {
  int64_t left = INT64_MAX;
  for (const auto& [resource, used] : {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    left = std::min(left, static_cast<int64_t>(limit.rlim_cur) - bytes_named("/proc/self/status", used).value_or(0));
  }
  return left;
}

}  // namespace diptych
