#pragma once

#include <string>
#include <vector>

#include "io/file.h"

namespace diptych {

// A file that a person made, as UTF-8. The file is UTF-8, UTF-16, or with a warning Windows-1252. Anything else fails
// with the number of the first line that cannot be read. The path `-` is standard input.
std::string read_text_file(const fs::path& path);

// The same, without a copy of a regular file that is UTF-8 already.
MappedFile map_text_file(const fs::path& path);

// Every line of such a file, blank ones too.
std::vector<std::string> read_lines(const fs::path& path);

}  // namespace diptych
