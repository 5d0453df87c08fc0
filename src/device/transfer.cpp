#include "device/transfer.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>

#include <algorithm>

#include "base/error.h"

namespace diptych {
namespace {

// In the order of DType.
constexpr std::array<at::ScalarType, kDTypes.size()> kScalarTypes{at::kFloat, at::kDouble, at::kHalf,  at::kBFloat16,
                                                                  at::kLong,  at::kInt,    at::kShort, at::kChar,
                                                                  at::kByte,  at::kBool};

}  // namespace

at::Tensor to_tensor(const HostTensor& host) {
  const char* data = host.bytes.data();
  std::shared_ptr<const void> owner = host.owner;
  if (reinterpret_cast<uintptr_t>(data) % info(host.dtype).size != 0) {
    const auto copy = std::make_shared<std::vector<char>>(host.bytes.begin(), host.bytes.end());
    data = copy->data();
    owner = copy;
  }
  return at::from_blob(
      const_cast<char*>(data), host.shape, host.strides, [owner](void* /*data*/) {},
      at::TensorOptions(kScalarTypes[static_cast<size_t>(host.dtype)]));
}

HostTensor to_host(const at::Tensor& tensor) {
  const auto host = std::make_shared<at::Tensor>(tensor.cpu().contiguous());
  const auto* type = std::ranges::find(kScalarTypes, host->scalar_type());
  if (type == kScalarTypes.end()) fail("cannot store a tensor of type ", host->scalar_type());
  return {.dtype = static_cast<DType>(type - kScalarTypes.begin()),
          .shape = host->sizes().vec(),
          .strides = contiguous_strides(host->sizes().vec()),
          .bytes = {static_cast<const char*>(host->const_data_ptr()), host->nbytes()},
          .owner = host};
}

at::Tensor to_device(std::span<const int64_t> values, c10::Device device) {
  return at::tensor(at::ArrayRef(values.data(), values.size()), at::kLong).to(device);
}

at::Tensor to_device(std::span<const int32_t> values, c10::Device device) {
  return at::tensor(at::ArrayRef(values.data(), values.size()), at::kInt).to(device, at::kLong);
}

at::Tensor to_device(std::span<const uint8_t> pixels, at::IntArrayRef shape, c10::Device device) {
  return at::from_blob(const_cast<uint8_t*>(pixels.data()), shape, at::kByte).to(device);
}

}  // namespace diptych
