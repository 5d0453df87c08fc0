#pragma once

#include <cstdint>

namespace diptych {

// The size of an epoch and of the run. A step here is one update. The scheduler, the flags and the logs count each
// --device-iterations of them as one.
struct EpochShape {
  int64_t steps = 0;
  int64_t samples_per_step = 0;
  int64_t ranks = 1;
  int64_t samples = 0;  // As the log shows it: with any that do not fill a step.
  int64_t steps_in_run = 0;
  int64_t device_iterations = 1;

  int64_t scheduler_steps(int64_t count) const { return count / device_iterations; }
};

}  // namespace diptych
