#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace diptych::testing {

// A parser of our own, for libFuzzer and for the seeded tests.
struct Parser {
  std::string name;
  std::vector<std::string> seeds;  // Which it accepts.

  // Parses any bytes. It throws Error to refuse them, and std::logic_error if the result lacks a property.
  void (*check)(std::string_view bytes);
};

const std::vector<Parser>& parsers();

}  // namespace diptych::testing
