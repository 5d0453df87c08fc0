#include "io/cgroups.h"

#include <algorithm>

#include "base/error.h"

namespace diptych {
namespace {

bool lists(std::string_view controllers, std::string_view controller) {
  return std::ranges::count(split(controllers, ","), controller) > 0;
}

// A line of `cgroup` is `number:controllers:path`, with no controllers in version 2.
fs::path own_cgroup(std::string_view cgroups, std::string_view controller) {
  for (const std::string_view line : split_lines(cgroups)) {
    const std::vector<std::string_view> fields = split(line, ":");
    if (fields.size() >= 3 && (controller.empty() ? fields[1].empty() : lists(fields[1], controller)))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return {};
}

// The groups from a mount's own down to the process's. A line of `mountinfo` is
// `id parent device root place options ... - type source options`, and in a container `root` is the container's group.
std::vector<fs::path> folders_in(std::string_view mount, std::string_view cgroups, std::string_view controller) {
  const std::vector<std::string_view> fields = split(mount, " ");
  if (fields.size() < 10) return {};
  const std::string_view type = fields[fields.size() - 3];
  if (type != "cgroup2" && (type != "cgroup" || !lists(fields.back(), controller))) return {};
  std::vector<fs::path> folders{fields[4]};
  for (const fs::path& name : own_cgroup(cgroups, type == "cgroup2" ? "" : controller).lexically_relative(fields[3])) {
    if (name == "..") return {};
    if (name != ".") folders.push_back(folders.back() / name);
  }
  return folders;
}

}  // namespace

std::string text_or_nothing(const fs::path& file) try {
  return std::string(trim(read_file(file)));
} catch (const Error&) {
  return {};
}

std::vector<fs::path> cgroup_folders(std::string_view controller, const fs::path& proc) {
  const std::string cgroups = text_or_nothing(proc / "cgroup"), mounts = text_or_nothing(proc / "mountinfo");
  std::vector<fs::path> folders;
  for (const std::string_view mount : split_lines(mounts))
    std::ranges::copy(folders_in(mount, cgroups, controller), std::back_inserter(folders));
  return folders;
}

}  // namespace diptych
