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

// See `choose_device`. It changes no setting of the process, which may be a user's.
Runtime choose_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank = std::nullopt);

// For a command: also sets the number of threads, makes the device the current one, and has its libraries use
// algorithms that give the same bits in every run.
Runtime start_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank = std::nullopt);

}  // namespace diptych
