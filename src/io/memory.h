#pragma once

#include "io/file.h"

// This process's memory and its limits, in bytes.
namespace diptych {

// The most that it has held since `forget_peak_memory`, or since its start.
int64_t peak_memory();
void forget_peak_memory();

// What the machine and its control groups have left, for all their processes together.
int64_t available_memory(const fs::path& proc = "/proc");

// What `ulimit -v` and `ulimit -d` leave to this process alone.
int64_t memory_left_by_ulimit();

}  // namespace diptych
