#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "formats/host_tensor.h"

// Between host memory and tensors.
namespace diptych {

// A read-only CPU tensor that shares the memory of `host`, unless that is misaligned.
at::Tensor to_tensor(const HostTensor& host);

// A view of `tensor` if it is contiguous and on the CPU, and otherwise of a copy.
HostTensor to_host(const at::Tensor& tensor);

// Copies.
at::Tensor to_device(std::span<const int64_t> values, c10::Device device);
at::Tensor to_device(std::span<const int32_t> values, c10::Device device);

// On a CPU the result shares `pixels`, which must then outlive it.
at::Tensor to_device(std::span<const uint8_t> pixels, at::IntArrayRef shape, c10::Device device);

template <class T>
std::vector<T> to_vector(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  return {host.const_data_ptr<T>(), host.const_data_ptr<T>() + host.numel()};
}

}  // namespace diptych
