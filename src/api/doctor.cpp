#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <hwy/targets.h>
#include <torch/version.h>

#include "api/jobs.h"
#include "base/error.h"
#include "device/cuda/context.h"
#include "device/devices.h"
#include "device/matrix_units.h"
#include "losses/trials.h"
#include "ops/checks/self_check.h"

namespace diptych {
namespace {

#ifdef DIPTYCH_CUDA_BUILD
constexpr const char* kCudaBuild = DIPTYCH_CUDA_BUILD ", with NCCL";
std::string describe_gpu(c10::Device device) { return cuda::describe_device(device); }
#else
constexpr const char* kCudaBuild = "none";
std::string describe_gpu(c10::Device /*device*/) { return "this build has no kernels for it"; }
#endif

std::string describe_device(c10::Device device) {
  if (device.is_cuda()) return describe_gpu(device);
  if (!device.is_cpu()) return "";
  return concat(hwy::TargetName(hwy::SupportedAndGeneratedTargets()[0]), ", ", at::get_num_threads(), " threads");
}

void print_matrix_units(std::ostream& out) {
  const MatrixUnits& units = matrix_units();
  const auto in_use = [](std::string_view name) { return name.empty() ? "none" : name; };
  out << "\nThe CPU's matrix units\n"
      << "  bf16          " << in_use(units.bf16) << "\n"
      << "  int8          " << in_use(units.int8) << "\n"
      << "  auto          " << to_name(kPrecisionNames, choose_runtime({"cpu", Precision::kAuto}).precision) << "\n";
  if (units.is_amx_refused) {
    out << "  This processor has AMX, but the system refuses it to programs. It needs Linux 5.16 or newer, and a "
           "hypervisor or\n"
           "  sandbox that passes it on.\n";
  }
}

void print_build(std::ostream& out) {
  out << "diptych " DIPTYCH_VERSION "\n"
      << "  Compiler      " << __VERSION__ << "\n"
      << "  LibTorch      " << TORCH_VERSION << (at::detail::getCUDAHooks().isBuilt() ? ", with CUDA\n" : "\n")
      << "  CUDA kernels  " << kCudaBuild << "\n\nDevices\n";
  for (const c10::Device device : present_devices()) {
    out << "  " << trim(string_printf("%-14s%s", device.str().c_str(), describe_device(device).c_str())) << '\n';
  }
  print_matrix_units(out);
  out << "\nEach operator against its plain form in fp64 on the CPU: the largest error, as a share of the largest "
         "value\n"
      << string_printf("  %-8s%-10s%-19s%-7s%10s%10s\n", "Device", "Precision", "Operator", "Form", "Forward",
                       "Backward");
}

std::string show(std::optional<double> error) { return error ? string_printf("%.1e", *error) : "-"; }

}  // namespace

void print_checkup(std::ostream& out, const std::optional<std::string>& device) {
  const std::vector<c10::Device> devices = device ? std::vector{choose_device(device)} : present_devices();
  print_build(out);
  std::vector<ops::Trial> trials(ops::trials().begin(), ops::trials().end());
  std::ranges::copy(loss_trials(), std::back_inserter(trials));
  int64_t checks = 0, failures = 0;
  for (const c10::Device place : devices) {
    start_runtime({.device = place.str(), .precision = Precision::kFloat32});
    for (const Precision precision : {Precision::kFloat32, Precision::kBFloat16, Precision::kFloat16}) {
      if (place.is_cpu() && precision == Precision::kFloat16) continue;  // There that takes the plain forms anyway.
      for (const ops::Trial& trial : trials) {
        const ops::Finding finding = ops::check(trial, {place, precision}, ops::Depth::kThorough);
        ++checks;
        failures += finding.fault.empty() ? 0 : 1;
        out << string_printf("  %-8s%-10s%-19s%-7s%10s%10s  %s", place.str().c_str(),
                             std::string(to_name(kPrecisionNames, precision)).c_str(), trial.name,
                             ops::is_fused(trial, place) ? "fused" : "plain", show(finding.forward_error).c_str(),
                             show(finding.backward_error).c_str(), finding.fault.empty() ? "ok" : "FAILED: ")
            << finding.fault << '\n'
            << std::flush;
      }
    }
  }
  if (failures > 0) fail(failures, " of the ", checks, " checks failed");
  out << "\nAll " << checks << " checks passed.\n";
}

}  // namespace diptych
