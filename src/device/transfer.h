#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "data/batch.h"
#include "formats/host_tensor.h"

// Between host memory and tensors.
namespace diptych {

// A read-only CPU tensor that shares the memory of `host`, unless that is misaligned.
at::Tensor to_tensor(const HostTensor& host);

// A view of `tensor` if it is contiguous and on the CPU, and otherwise of a copy.
HostTensor to_host(const at::Tensor& tensor);

// Copies `tensor` to `buffer` on the CPU. A buffer that is undefined is made, and any other is used again.
const at::Tensor& copy_to_host(const at::Tensor& tensor, at::Tensor& buffer);

// A CPU tensor that shares `bytes`, which must outlive it.
at::Tensor view_of(std::span<uint8_t> bytes);

// None of the following waits for an accelerator: each goes through pinned memory.
at::Tensor to_device(std::span<const int64_t> values, c10::Device device, at::ScalarType type = at::kLong);
at::Tensor to_device(std::span<const int32_t> values, c10::Device device);  // As int64.
at::Tensor to_device(std::span<const float> values, c10::Device device);

// Memory for pixels that are bound for `device`. Any thread may ask.
PixelBuffer allocate_pixels(size_t size, c10::Device device);

// They travel on a stream of their own, beside the work that is queued. On a CPU the result shares `pixels`.
at::Tensor to_device(const PixelBuffer& pixels, at::IntArrayRef shape, c10::Device device);

// A batch's images, [size, height, width, 3]: bytes, or fp32 on the same scale if any has erasures.
at::Tensor images_on(const Batch& batch, c10::Device device);

template <class T>
std::vector<T> to_vector(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  return {host.const_data_ptr<T>(), host.const_data_ptr<T>() + host.numel()};
}

}  // namespace diptych
