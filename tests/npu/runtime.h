#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <string>

// A PrivateUse1 device named npu, which stands in for Ascend's. Its memory is the host's, and its operators are the
// CPU's. It shows where tensors are and how the device is called, and nothing about the real one's numbers or speed.
namespace pretend_npu {

constexpr c10::DeviceIndex kDevices = 2;

void start();

// What has happened, by name: each operator, and each way of waiting for the device under "wait: ".
void count(const std::string& event);
std::map<std::string, int64_t> counts();

c10::Allocator* allocator();
bool is_pinned(const void* data);

// Work on a stream other than the default one is put off until that stream is waited for.
void queue(c10::Device device, std::function<void()> work);

// Each shares the memory of its argument.
at::Tensor on_host(const at::Tensor& tensor);
at::Tensor on_device(const at::Tensor& tensor, c10::Device device);

}  // namespace pretend_npu
