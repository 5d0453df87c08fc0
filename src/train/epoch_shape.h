#pragma once

#include <cstdint>

namespace diptych {

// The size of an epoch and of the run. A step here is one update. What flags and logs call a step is a tick here: the
// updates that share a rate, of which there are several only with --device-iterations.
struct EpochShape {
  int64_t steps = 0;
  int64_t samples_per_step = 0;
  int64_t ranks = 1;
  int64_t samples = 0;  // As the log shows it: with any that do not fill a step.
  int64_t steps_in_run = 0;
  int64_t steps_per_tick = 1;

  int64_t ticks(int64_t count) const { return count / steps_per_tick; }
};

}  // namespace diptych
