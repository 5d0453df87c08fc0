#pragma once

#include <cmath>
#include <optional>

#include "bench/expander.h"
#include "bench/metric.h"
#include "io/file.h"

namespace diptych::bench {

// The metrics that the runner measures itself: the first of a whole run, and the others of commands that take turns.
constexpr const char* kSeconds = "seconds";
constexpr const char* kThroughput = "throughput";
constexpr const char* kPeakMemory = "peak_memory";  // In GB.

struct Command {
  std::string name;
  Words words;
  fs::path logs;                 // The folder of its `stdout` and `stderr`.
  int64_t throughput_times = 1;  // The ranks of an mpirun whose program reports for one.
};

struct Derived {
  std::string name;
  std::string arithmetic;
};

struct Column {
  std::string heading;
  std::string metric;
};

// Commands start once, and each is frozen while another has its turn.
struct Turns {
  Pattern until;                // Matches the line that ends a step.
  std::optional<double> items;  // In a step. Without it, they are the pattern's group.
  int64_t steps = 1;            // In a turn.
};

// One variant of an entry, with its parameters and variables filled in.
struct Benchmark {
  std::string entry;
  std::string name;
  std::string description;
  Variables parameters;
  std::set<std::string> unset;  // The variables that it lacks. With any, it cannot run.

  Variables environment;
  fs::path location;
  double timeout = INFINITY;
  std::vector<Command> contenders;  // `cmd`, then the baselines.
  std::optional<Command> setup;
  std::optional<Command> check;
  std::optional<Command> peak;
  std::optional<Turns> turns;
  int64_t warmup = 0;
  int64_t repeats = 1;

  std::vector<Metric> data;
  std::vector<Derived> derived;
  std::vector<Column> columns;
  std::string compared;
  bool lower_is_better = false;
  std::optional<double> min_ratio;
};

}  // namespace diptych::bench
