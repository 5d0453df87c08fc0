#pragma once

#include <cstdint>
#include <string>

#include "base/stopwatch.h"

namespace diptych {

// A bar with the time left when stderr is a terminal; otherwise a plain log line every half minute.
class Progress {
 public:
  // A `total` of 0 means unknown. `done` is the work that was finished earlier.
  Progress(std::string label, int64_t total, std::string unit, int64_t done = 0);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void set(int64_t done);

  // Logs how much was done, and how fast.
  void finish(int64_t devices = 1) const;

 private:
  std::string label_;
  std::string unit_;
  int64_t total_;
  int64_t done_at_start_;
  int64_t done_;
  bool on_terminal_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

}  // namespace diptych
