#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include "device/options.h"

namespace diptych {

// Where and how a model computes.
struct Runtime {
  c10::Device device = c10::kCPU;
  Precision precision = Precision::kFloat32;

  c10::ScalarType compute_type() const;
};

// Chooses the device and sets the number of threads. Never puts a CPU in the place of a device that was asked for.
Runtime start_runtime(const RuntimeOptions& options);

}  // namespace diptych
