#pragma once

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

// Results that are printed one a line.
namespace diptych::cli {

// A name must not break its row, or steer a terminal.
inline std::string as_cell(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' '; }, ' ');
  return text;
}

// A name need not be UTF-8.
inline std::string as_line(const Json& object) { return object.dump(-1, ' ', false, Json::error_handler_t::replace); }

inline void print_line(const std::string& line) {
  if (!(std::cout << line << '\n')) fail("cannot write to standard output");
}

}  // namespace diptych::cli
