#pragma once

#include "base/json.h"
#include "bench/benchmark.h"

namespace diptych::bench {

// What an entry takes from outside its file.
struct Surroundings {
  Variables environment;
  Words program;  // Starts diptych.
  fs::path log_dir;
};

// One variant of the entry `name`. `folder` is that of its file.
Benchmark read_entry(const std::string& name, const Json& entry, const Variables& parameters, const fs::path& folder,
                     const Surroundings& surroundings);

}  // namespace diptych::bench
