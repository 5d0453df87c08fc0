#include "device/runtime.h"

#include <ATen/Parallel.h>

#include "base/log.h"

namespace diptych {
namespace {

c10::Device choose_device(const std::optional<std::string>& name) {
  if (name) {
    if (*name != "cpu") fail("the device '", *name, "' is not available: this build runs on the CPU only");
    return c10::kCPU;
  }
  for (const char* variable : {"SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES"}) {
    const std::string value = environment(variable);
    if (!value.empty() && value != "-1" && value != "NoDevFiles") {
      fail("this job was given accelerators (", variable, "=", value,
           "), but this build runs on the CPU only. Add --device cpu to leave them idle.");
    }
  }
  return c10::kCPU;
}

}  // namespace

c10::ScalarType Runtime::compute_type() const {
  if (precision == Precision::kFloat32 || precision == Precision::kInt8) return c10::kFloat;
  return precision == Precision::kBFloat16 ? c10::kBFloat16 : c10::kHalf;
}

Runtime start_runtime(const RuntimeOptions& options) {
  const Runtime runtime{.device = choose_device(options.device),
                        .precision = options.precision.value_or(Precision::kFloat32)};
  if (options.threads) at::set_num_threads(static_cast<int>(*options.threads));
  if (runtime.compute_type() != c10::kFloat) {
    log::warning("Matrix products run in ", runtime.precision == Precision::kBFloat16 ? "bf16" : "fp16",
                 " and the weights stay in fp32. On a CPU without units for that type, --precision fp32 is faster.");
  }
  return runtime;
}

}  // namespace diptych
