#pragma once

#include <functional>

#include "base/stopwatch.h"
#include "bench/benchmark.h"
#include "bench/process_tree.h"

namespace diptych::bench {

// One start of a command. What it prints is added to its logs, and given to a reader line by line. A wait fails if the
// command does, or if it has run for longer than the timeout, and throws Exit on a stop signal.
class Run {
 public:
  using Reader = std::function<void(Stream, std::string_view line)>;

  Run(const Benchmark& benchmark, const Command& command, Reader reader);

  // Waits for its end, and returns the seconds since its start.
  double finish();

  // Lets it run until `is_over`, freezes it, and returns the seconds between.
  double take_turn(const std::function<bool()>& is_over);

  // In bytes, as of its last turn.
  double peak_memory() const { return peak_memory_; }

 private:
  struct Log {
    File file;
    std::string unfinished;
    std::string last_line;
  };

  void read(bool wait);
  void take_line(Stream stream);
  void check_time();
  bool has_ended();
  std::string last_words() const;

  double timeout_;
  Reader reader_;
  std::array<Log, 2> logs_;  // By stream.
  Stopwatch watch_;          // Started first, so that a run is never longer than its time.
  ProcessTree tree_;
  double earlier_seconds_ = 0;
  bool is_frozen_ = false;
  double peak_memory_ = 0;
};

}  // namespace diptych::bench
