#pragma once

#include "bench/result.h"

namespace diptych::bench {

// Sets up, warms up, checks, and plays the rounds. Whatever goes wrong, a stop signal too, is the result's failure.
Result run_benchmark(const Benchmark& benchmark);

}  // namespace diptych::bench
