#pragma once

#include "bench/entry.h"

namespace diptych::bench {

// Every variant of every entry of the files, in order. Fails on any fault in them, whether or not that entry is to run.
std::vector<Benchmark> read_specs(const Words& files, const Surroundings& surroundings);

// Those that `names` name, by entry or by variant, in that order. Without names, all but those that train to
// convergence.
std::vector<Benchmark> choose(const std::vector<Benchmark>& all, const Words& names, bool with_convergence);

}  // namespace diptych::bench
