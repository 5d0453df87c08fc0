#pragma once

#include <string>

#include "io/file.h"

namespace diptych {

// In lower-case hexadecimal.
std::string sha256_of_file(const fs::path& path);

}  // namespace diptych
