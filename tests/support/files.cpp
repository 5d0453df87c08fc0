#include "support/files.h"

namespace diptych::testing {

std::string fixture(const std::string& name) { return read_file(fs::path(DIPTYCH_FIXTURES) / name); }

}  // namespace diptych::testing
