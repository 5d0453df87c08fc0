#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace diptych {

// A sentence such as " Did you mean --epochs?" with the closest of `known`, or nothing if none is close.
std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known);

}  // namespace diptych
