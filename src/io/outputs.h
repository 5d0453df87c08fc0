#pragma once

#include <functional>
#include <string_view>

#include "io/file.h"

namespace diptych {

// A command replaces only what is plainly an earlier output of the same kind. It checks before its work starts.

using IsEarlierOutput = std::function<bool(std::string_view bytes)>;

// Fails unless `path` is free, is an empty file, or holds an earlier output. The message calls such an output `kind`,
// and offers `flag` for naming another place.
void check_replaceable(const fs::path& path, std::string_view kind, std::string_view flag,
                       const IsEarlierOutput& is_earlier_output);

// Whether the two are one file, under whatever names.
bool is_same_file(const fs::path& a, const fs::path& b);

}  // namespace diptych
