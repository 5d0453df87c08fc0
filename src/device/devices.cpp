#include "device/devices.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "base/error.h"
#include "base/log.h"

namespace diptych {
namespace {

int64_t count_of(c10::DeviceType type) {
  const bool is_linked = at::isAccelerator(type) && c10::impl::hasDeviceGuardImpl(type);
  return is_linked ? c10::impl::VirtualGuardImpl(type).deviceCount() : 0;
}

std::optional<c10::Device> parse(const std::string& name) try { return c10::Device(name); } catch (const c10::Error&) {
  return std::nullopt;
}

// Why there is no device of this kind, and how to get one.
std::string advice_for(const std::string& kind) {
  const std::optional<c10::Device> known = parse(kind);
  const bool is_linked = known && c10::impl::hasDeviceGuardImpl(known->type());
  if (kind == "cuda") {
    return is_linked ? "no NVIDIA GPU or driver is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
                     : "this build's LibTorch has no CUDA. Use `make build DEVICE=cuda`, or install diptych with pip "
                       "beside a PyTorch that has it.";
  }
  if (kind == "npu") {
    return is_linked ? "torch_npu sees no NPU. Check npu-smi and ASCEND_RT_VISIBLE_DEVICES."
                     : "it needs torch_npu, which needs Python. Install both with pip, and run `python -m diptych`.";
  }
  return "`diptych doctor` lists those that are. One from a PyTorch plug-in needs `python -m diptych`.";
}

c10::Device best_device() {
  const std::vector<c10::Device> present = present_devices();
  if (present.size() > 1) return present[1].type();
  for (const auto& [variable, kind] :
       {std::pair{"SLURM_JOB_GPUS", "cuda"}, {"CUDA_VISIBLE_DEVICES", "cuda"}, {"ASCEND_RT_VISIBLE_DEVICES", "npu"}}) {
    const std::string value = environment(variable);
    if (value.empty() || value == "-1" || value == "NoDevFiles") continue;
    fail("this job was given accelerators (", variable, "=", value, "), and can use none: ", advice_for(kind),
         " Or add --device cpu to leave them idle.");
  }
  return c10::kCPU;
}

c10::Device named_device(const std::string& name) {
  const std::string kind = name.substr(0, name.find(':'));
  const std::optional<c10::Device> device = parse(name);
  if (!device && parse(kind)) fail_usage("'", name, "' is not a device. Write ", kind, " or ", kind, ":0.");
  if (!device || (!device->is_cpu() && count_of(device->type()) == 0)) {
    fail("the device '", name, "' is not available: ", advice_for(kind));
  }
  return *device;
}

}  // namespace

std::vector<c10::Device> present_devices() {
  std::vector<c10::Device> devices{c10::kCPU};
  if (const std::optional<c10::DeviceType> type = at::getAccelerator()) {
    for (int64_t i = 0; i < count_of(*type); ++i) devices.emplace_back(*type, i);
  }
  return devices;
}

c10::Device choose_device(const std::optional<std::string>& name, std::optional<int64_t> local_rank) {
  const c10::Device asked = name ? named_device(*name) : best_device();
  if (asked.is_cpu()) return c10::kCPU;
  const int64_t count = count_of(asked.type());
  const std::string kind = c10::DeviceTypeName(asked.type(), /*lower_case=*/true);
  if (!local_rank) {
    if (asked.index() >= count) fail("the device '", asked, "' is not available: the last is ", kind, ":", count - 1);
    return {asked.type(), std::max<c10::DeviceIndex>(0, asked.index())};
  }
  if (asked.has_index()) {
    log::warning("Each rank takes the device of its local rank, and not ", asked, ", unless --no-set-device-rank");
  }
  // A scheduler may show each rank only its own.
  const int64_t index = count == 1 ? 0 : *local_rank;
  if (index >= count) {
    fail("local rank ", index, " has no device: the last is ", kind, ":", count - 1, ". Start one rank for each.");
  }
  return {asked.type(), static_cast<c10::DeviceIndex>(index)};
}

std::optional<DeviceMemory> memory_of(c10::Device device) {
  auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type()));
  if (allocator == nullptr) return std::nullopt;
  try {
    const c10::CachingDeviceAllocator::DeviceStats stats = allocator->getDeviceStats(device.index());
    const int64_t peak = stats.allocated_bytes[0].peak;
    const std::pair<int64_t, int64_t> memory = allocator->getMemoryInfo(device.index());  // Free, and in all.
    return DeviceMemory{peak, memory.first + stats.reserved_bytes[0].current - peak, memory.second};
  } catch (const c10::NotImplementedError&) {
    return std::nullopt;
  }
}

void synchronize(c10::Device device) {
  if (!device.is_cpu()) c10::impl::VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
}

}  // namespace diptych
