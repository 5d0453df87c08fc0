#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace diptych {

// A number that changes when `parts` do. It is stored, so it is the same in every release.
int64_t digest_of(std::initializer_list<std::string_view> parts);

// Changes whenever the file is written, moved or replaced. Empty if there is no such file.
std::string stamp_of(const std::string& path);

}  // namespace diptych
