#include "device/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "base/log.h"
#include "device/devices.h"

namespace diptych {

c10::ScalarType Runtime::compute_type() const {
  if (precision == Precision::kFloat32 || precision == Precision::kInt8) return c10::kFloat;
  return precision == Precision::kBFloat16 ? c10::kBFloat16 : c10::kHalf;
}

Runtime choose_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank) {
  const c10::Device device = choose_device(options.device, options.ignores_local_rank ? std::nullopt : local_rank);
  const Runtime runtime{device,
                        options.precision.value_or(device.is_cpu() ? Precision::kFloat32 : Precision::kFloat16)};
  if (!device.is_cpu()) {
    if (runtime.precision == Precision::kInt8) fail_usage("--precision int8 is for CPUs. Add --device cpu.");
    at::globalContext().lazyInitDevice(device.type());
  } else if (runtime.compute_type() != c10::kFloat) {
    log::warning("Matrix products run in ", runtime.precision == Precision::kBFloat16 ? "bf16" : "fp16",
                 " and the weights stay in fp32. On a CPU without units for that type, --precision fp32 is faster.");
  }
  return runtime;
}

Runtime start_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank) {
  const Runtime runtime = choose_runtime(options, local_rank);
  if (options.threads) at::set_num_threads(static_cast<int>(*options.threads));
  if (runtime.device.is_cpu()) return runtime;
  log::info("Device ", runtime.device, ", precision ", to_name(kPrecisionNames, runtime.precision));
  c10::impl::VirtualGuardImpl(runtime.device.type()).setDevice(runtime.device);
  at::globalContext().setAllowTF32CuBLAS(false);  // NVIDIA's containers turn it on.
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);  // It would cost a pass over every new tensor.
  return runtime;
}

}  // namespace diptych
