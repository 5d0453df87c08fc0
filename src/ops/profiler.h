#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace diptych::ops {

struct Usage {
  int64_t calls = 0;
  double seconds = 0;
  double operations = 0;  // Two for each multiply-add of a matrix product. Other arithmetic is not counted.
};

// Runs `work`, and tells what each operator that it called on this thread took, with all that this called in turn.
// It waits for `device` after each, so on an accelerator the whole takes longer than it otherwise would.
std::map<std::string, Usage> profile(const std::function<void()>& work, c10::Device device = c10::kCPU);

}  // namespace diptych::ops
