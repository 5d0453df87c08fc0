#include "device/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "base/log.h"
#include "device/devices.h"
#include "device/matrix_units.h"

namespace diptych {

namespace {

PluginHooks& plugin_hooks() {
  static PluginHooks hooks{[](c10::Device /*device*/) { return false; }, [](c10::Device /*device*/) {}};
  return hooks;
}

bool has_bf16(c10::Device device) {
  if (!device.is_cuda()) return plugin_hooks().has_bf16(device);
  const c10::DeviceGuard current(device);
  return at::detail::getCUDAHooks().supportsBFloat16ConvolutionWithCuDNNv8();  // From Ampere on.
}

// From the device's features and never by timing, so that a machine always makes the same choice.
Precision settle_precision(const RuntimeOptions& options, const Runtime& runtime) {
  const Precision asked = options.precision.value_or(runtime.device.is_cpu() ? Precision::kFloat32 : Precision::kAuto);
  if (asked != Precision::kAuto) return asked;
  if (runtime.device.is_cpu()) return runtime.cpu_has_bf16 ? Precision::kBFloat16 : Precision::kFloat32;
  return !options.prefers_fp16 && has_bf16(runtime.device) ? Precision::kBFloat16 : Precision::kFloat16;
}

void advise_on_cpu(const RuntimeOptions& options, const Runtime& runtime) {
  if (!options.precision && runtime.cpu_has_bf16) {
    log::info("Computing in fp32. --precision auto would use bf16 on this processor's ", matrix_units().bf16,
              " units, which is faster.");
  } else if (options.precision == Precision::kAuto) {
    log::info("Device cpu, precision ", to_name(kPrecisionNames, runtime.precision));
  }
}

// By default, fp32 convolutions round their inputs to ten bits: TF32 in cuDNN, and HF32 on Ascend. NVIDIA's containers
// have products do so too.
void use_true_fp32(c10::Device device) {
  at::globalContext().setAllowTF32CuBLAS(false);
  at::globalContext().setAllowTF32CuDNN(false);
  plugin_hooks().use_true_fp32(device);
}

}  // namespace

void set_plugin_hooks(PluginHooks hooks) { plugin_hooks() = std::move(hooks); }

c10::ScalarType Runtime::compute_type() const {
  if (precision == Precision::kFloat32) return c10::kFloat;
  if (precision == Precision::kInt8) return cpu_has_bf16 ? c10::kBFloat16 : c10::kFloat;
  return precision == Precision::kBFloat16 ? c10::kBFloat16 : c10::kHalf;
}

Runtime choose_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank) {
  const c10::Device device = choose_device(options.device, options.ignores_local_rank ? std::nullopt : local_rank);
  if (!device.is_cpu()) at::globalContext().lazyInitDevice(device.type());
  Runtime runtime{.device = device, .cpu_has_bf16 = device.is_cpu() && !matrix_units().bf16.empty()};
  runtime.precision = settle_precision(options, runtime);
  if (!device.is_cpu()) {
    if (runtime.precision == Precision::kInt8) fail_usage("--precision int8 is for CPUs. Add --device cpu.");
  } else if (runtime.precision == Precision::kFloat16) {
    log::warning("Matrix products run in fp16 and the weights stay in fp32. On a CPU, --precision auto is faster.");
  } else if (runtime.precision == Precision::kBFloat16 && !runtime.cpu_has_bf16) {
    log::warning(
        "This processor has no units for bf16, so --precision fp32 is faster. --precision auto picks the faster of the "
        "two.");
  }
  return runtime;
}

Runtime start_runtime(const RuntimeOptions& options, std::optional<int64_t> local_rank) {
  const Runtime runtime = choose_runtime(options, local_rank);
  if (options.threads) at::set_num_threads(static_cast<int>(*options.threads));
  if (runtime.device.is_cpu()) {
    advise_on_cpu(options, runtime);
    return runtime;
  }
  log::info("Device ", runtime.device, ", precision ", to_name(kPrecisionNames, runtime.precision));
  c10::impl::VirtualGuardImpl(runtime.device.type()).setDevice(runtime.device);
  use_true_fp32(runtime.device);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);  // It would cost a pass over every new tensor.
  return runtime;
}

}  // namespace diptych
