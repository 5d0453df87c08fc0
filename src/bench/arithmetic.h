#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace diptych::bench {

// The value of numbers and `{name}` slots joined by + - * / and brackets. `value_of` fails for a name that it lacks.
double calculate(std::string_view text, const std::function<double(const std::string&)>& value_of);

}  // namespace diptych::bench
