#pragma once

#include "bench/benchmark.h"

namespace diptych::bench {

struct Spread {
  double median;
  double least;
  double most;
};

Spread spread_of(std::vector<double> values);

// A contender's value of each metric, round by round.
struct Scores {
  std::string name;
  std::map<std::string, std::vector<double>> rounds;
};

// Of the rounds' own ratios, so that a slow spell of the machine cancels out. Above 1, `cmd` is the faster.
struct RelativeSpeed {
  std::string baseline;
  Spread ratio;
};

// Of the first contender, to the fastest of the others.
RelativeSpeed relative_speed(const std::vector<Scores>& scores, const std::string& metric, bool lower_is_better);

// Both in `unit` per second.
struct ShareOfPeak {
  double used;
  double peak;
  std::string unit;
};

struct Result {
  const Benchmark* benchmark;
  std::string failure;         // Empty if it has passed.
  std::vector<Scores> scores;  // As the contenders; empty unless all finished.
  std::optional<RelativeSpeed> speed;
  std::optional<ShareOfPeak> share;
  Words notes;
  double seconds = 0;
};

// Sets up, warms up, checks, and plays the rounds. Whatever goes wrong, a stop signal too, is the result's failure.
Result run_benchmark(const Benchmark& benchmark);

}  // namespace diptych::bench
