#pragma once

#include "device/runtime.h"
#include "ops/checks/trials.h"

// Each operator, as a device runs it, against its plain form in fp64 on the CPU.
namespace diptych::ops {

struct Finding {
  // The largest error of any result, against that result's largest value. Empty if there are none.
  std::optional<double> forward_error, backward_error;
  std::string fault;  // Empty if it agrees.
};

Finding check(const Trial& trial, const Runtime& runtime, Depth depth);

// Whether the device has a form of its own for the operator.
bool is_fused(const Trial& trial, c10::Device device);

// To be called before an accelerator's first use at a precision; later calls return at once. An operator that fails
// the quick check is replaced by its plain form, with a warning. If that is wrong too, its first use fails.
void check_accelerator(const Runtime& runtime);

// For what has no other form: fails unless it passes the quick check, or the device is the CPU.
void require(const Trial& trial, const Runtime& runtime);

}  // namespace diptych::ops
