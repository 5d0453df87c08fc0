#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace diptych {

std::string to_base64(std::string_view bytes);

// Empty if it is not base64. It may have line breaks.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace diptych
