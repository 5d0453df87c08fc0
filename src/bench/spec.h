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

// Every variant of every entry of the files, in order. Fails on any fault in them, whether or not that entry is to run.
std::vector<Benchmark> read_specs(const Words& files, const Surroundings& surroundings);

// Those that `names` name, by entry or by variant, in that order. Without names, all but those that train to
// convergence.
std::vector<Benchmark> choose(const std::vector<Benchmark>& all, const Words& names, bool with_convergence);

}  // namespace diptych::bench
