#include "ops/checks/self_check.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/DeviceGuard.h>

#include <deque>
#include <mutex>
#include <set>

#include "base/log.h"
#include "ops/dispatch.h"
#include "ops/npu/vendor.h"

namespace diptych::ops {
namespace {

// For a 16-bit result, four times what its own rounding can cost, since attention rounds three times on the way. For
// fp32, what a sum over thousands of rows may lose.
double limit_for(at::ScalarType type) {
  return type == at::kBFloat16 ? 4.0 / (1 << 8) : type == at::kHalf ? 4.0 / (1 << 11) : 2e-5;
}

// Notes the first result that is beyond its limit in `fault`.
std::optional<double> compare(const char* pass, const std::vector<at::Tensor>& results,
                              const std::vector<at::Tensor>& expected, std::string& fault) {
  std::optional<double> worst;
  for (size_t i = 0; i < results.size(); ++i) {
    const at::Tensor got = results[i].cpu().to(at::kDouble);
    double error = INFINITY;
    if (got.sizes() == expected[i].sizes() && got.isfinite().all().item<bool>()) {
      error = got.sub(expected[i]).abs().max().div(expected[i].abs().max()).item<double>();
    }
    worst = std::max(worst.value_or(0), error);
    const double limit = limit_for(results[i].scalar_type());
    if (error <= limit || !fault.empty()) continue;
    fault = concat("a ", pass, " result of shape ", expected[i].sizes(),
                   string_printf(" is off by %.2g, and may be by %.2g", error, limit));
  }
  return worst;
}

std::string place_of(const Runtime& runtime) {
  return concat(runtime.device, " in ", to_name(kPrecisionNames, runtime.precision));
}

std::string failure_of(const std::string& what, const Runtime& runtime, const std::string& fault) {
  return concat(what, " fails on ", place_of(runtime), ": ", fault,
                ". Try another --precision; `diptych doctor` checks each.");
}

}  // namespace

Finding check(const Trial& trial, const Runtime& runtime, Depth depth) {
  npu::use_vendor_operators();
  const at::NoGradGuard no_grad;
  TrialRun reference(runtime.device, runtime.compute_type(), depth, /*is_reference=*/true);
  trial.run(reference);
  Finding finding;
  try {
    const c10::DeviceGuard current(runtime.device);
    TrialRun run(runtime.device, runtime.compute_type(), depth, /*is_reference=*/false);
    trial.run(run);
    finding.forward_error = compare("forward", run.forward, reference.forward, finding.fault);
    finding.backward_error = compare("backward", run.backward, reference.backward, finding.fault);
  } catch (const std::exception& error) {
    const std::string message = describe(error);
    finding.fault = message.empty() ? "it throws" : message.substr(0, message.find('\n'));
  }
  return finding;
}

bool is_fused(const Trial& trial, c10::Device device) {
  if (trial.replace == nullptr) return false;
  npu::use_vendor_operators();
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(concat("diptych::", trial.name).c_str(), "")
      .hasKernelForDispatchKey(c10::TensorOptions(device).computeDispatchKey());
}

void refuse_faulty(const char* fault, const at::Tensor& argument) {
  if (!argument.is_cpu()) fail(fault);
}

void require(const Trial& trial, const Runtime& runtime) {
  const std::string fault = runtime.device.is_cpu() ? "" : check(trial, runtime, Depth::kQuick).fault;
  if (!fault.empty()) fail(failure_of(trial.name, runtime, fault));
}

void check_accelerator(const Runtime& runtime) {
  static std::mutex mutex;
  static std::set<std::string> passed;
  static std::deque<std::string> faults;
  const std::string place = place_of(runtime);
  const std::scoped_lock lock(mutex);
  if (runtime.device.is_cpu() || passed.contains(place)) return;
  for (const Trial& trial : trials()) {
    const std::string fault = check(trial, runtime, Depth::kQuick).fault;
    if (fault.empty()) continue;
    trial.replace(nullptr);
    if (const std::string plain = check(trial, runtime, Depth::kQuick).fault; !plain.empty()) {
      trial.replace(
          faults.emplace_back(failure_of(concat("even the plain form of ", trial.name), runtime, plain)).c_str());
      continue;
    }
    log::own_warning("The fused ", trial.name, " fails its check on ", place,
                     ", so its plain form takes its place, which is slower: ", fault);
  }
  passed.insert(place);
}

}  // namespace diptych::ops
