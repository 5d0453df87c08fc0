#pragma once

#include <vector>

#include "io/file.h"

namespace diptych {

// Of a file that the kernel offers, trimmed. Empty if it cannot be read.
std::string text_or_nothing(const fs::path& file);

// The folders of a process's control group for `controller`, such as "cpu", and of those above it, in either version of
// cgroups. They follow from `proc/cgroup` and `proc/mountinfo`.
std::vector<fs::path> cgroup_folders(std::string_view controller, const fs::path& proc);

}  // namespace diptych
