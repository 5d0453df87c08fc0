#pragma once

#include <span>

#include "bench/result.h"

namespace diptych::bench {

// For people.
std::string as_table(const Result& result);
std::string as_markdown(std::span<const Result> results);

// For programs.
std::string as_json(std::span<const Result> results);
std::string as_csv(std::span<const Result> results);
std::string as_junit(std::span<const Result> results);

// One line of valid UTF-8 with no control characters, whatever a command has printed.
std::string printable(std::string_view text);

}  // namespace diptych::bench
