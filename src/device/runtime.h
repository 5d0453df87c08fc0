#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <functional>

#include "device/options.h"

namespace diptych {

// Where and how a model computes.
struct Runtime {
  c10::Device device = c10::kCPU;
  Precision precision = Precision::kFloat32;
  bool cpu_has_bf16 = false;    // Whether the device is a CPU with units for it.
  bool defers_weights = false;  // Until they go into the flat buffers. No rank then has more than its part, and
                                // the heap is left without holes.

  c10::ScalarType compute_type() const;
};

// What only Python can ask of a device that comes from a PyTorch plug-in.
struct PluginHooks {
  std::function<bool(c10::Device)> has_bf16;
  std::function<void(c10::Device)> use_true_fp32;
};
void set_plugin_hooks(PluginHooks hooks);

// See `choose_device`. It changes no setting of the process, which may be a user's.
Runtime choose_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank = std::nullopt);

// For a command: also sets the number of threads, makes the device the current one, and has its libraries use
// algorithms that give the same bits in every run.
Runtime start_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank = std::nullopt);

}  // namespace diptych
