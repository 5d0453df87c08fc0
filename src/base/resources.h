#pragma once

#include <string_view>

namespace diptych {

// The bytes of `resources/<name>`, which are compiled into the program.
std::string_view resource(std::string_view name);

}  // namespace diptych
