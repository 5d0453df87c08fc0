#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>
#include <vector>

// Whatever the linked LibTorch and its plug-ins offer. Nothing here names a vendor's library.
namespace diptych {

// The CPU, then each accelerator.
std::vector<c10::Device> present_devices();

// The device of that name, or without one the best that is present. One of several ranks gives its `local_rank`, and
// gets that accelerator. Never puts a CPU in the place of a device that was asked for.
c10::Device choose_device(const std::optional<std::string>& name, std::optional<int64_t> local_rank = std::nullopt);

// Of an accelerator, in bytes.
struct DeviceMemory {
  int64_t peak;  // That this process's tensors have taken.
  int64_t left;  // Beyond that.
  int64_t total;
};

// Empty if the device's library does not tell.
std::optional<DeviceMemory> memory_of(c10::Device device);

// Waits for all the work that has been queued on `device`.
void synchronize(c10::Device device);

// Makes the C library keep freed memory for reuse. Otherwise it hands large blocks back to the system, and every step
// pays again to fault its activations in. It applies to the whole process, so only a program's `main` calls it.
void keep_freed_memory();

// Hands back what is free now. For after set-up, whose leavings a step would fill only in part.
void return_freed_memory();

}  // namespace diptych
