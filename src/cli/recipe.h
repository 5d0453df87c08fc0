#pragma once

#include "cli/flags.h"

namespace diptych::cli {

// Flags that are written down in YAML, as a map from their names to their values.
struct Recipe {
  struct Flag {
    std::string name;
    Words words;
    std::string origin;
  };
  std::optional<std::string> task;
  std::vector<Flag> flags;  // Of a repeated one, the last counts.
};

// Those that come with the program.
Words recipe_names();

// The value of --config; empty if there is none.
std::string peek_recipe(std::span<const std::string> arguments);

// One of `recipe_names`, or a file. An empty name gives an empty recipe.
Recipe read_recipe(const std::string& name);

}  // namespace diptych::cli
