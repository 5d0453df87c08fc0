#pragma once

#include <optional>
#include <ostream>
#include <string>

namespace diptych {

// Describes the build and the devices, and checks each operator on the device of that name, or on every one. Fails
// after that if any disagreed.
void print_checkup(std::ostream& out, const std::optional<std::string>& device);

}  // namespace diptych
