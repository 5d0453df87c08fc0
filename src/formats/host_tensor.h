#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace diptych {

enum class DType : uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16, kInt64, kInt32, kInt16, kInt8, kUInt8, kBool };

struct DTypeInfo {
  DType dtype;
  int64_t size;
  std::string_view safetensors_name;
  std::string_view torch_storage;
};

inline constexpr std::array<DTypeInfo, 10> kDTypes{{
    {DType::kFloat32, 4, "F32", "FloatStorage"},
    {DType::kFloat64, 8, "F64", "DoubleStorage"},
    {DType::kFloat16, 2, "F16", "HalfStorage"},
    {DType::kBFloat16, 2, "BF16", "BFloat16Storage"},
    {DType::kInt64, 8, "I64", "LongStorage"},
    {DType::kInt32, 4, "I32", "IntStorage"},
    {DType::kInt16, 2, "I16", "ShortStorage"},
    {DType::kInt8, 1, "I8", "CharStorage"},
    {DType::kUInt8, 1, "U8", "ByteStorage"},
    {DType::kBool, 1, "BOOL", "BoolStorage"},
}};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }

// A read-only view of a tensor in host memory, usually inside a mapped file.
struct HostTensor {
  DType dtype = DType::kFloat32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;  // In elements.
  std::string_view bytes;        // From the first element to the last.
  std::shared_ptr<const void> owner;

  // In the place of the bytes, for a tensor that is to be in memory only while it is written to a `torch.save` file.
  std::function<HostTensor()> fetch;
  HostTensor fetched() const { return fetch ? fetch() : *this; }
};

std::vector<int64_t> contiguous_strides(const std::vector<int64_t>& shape);

// The bytes from a tensor's first element to the end of its last. Fails on sizes that are negative or overflow.
int64_t extent_in_bytes(const HostTensor& tensor);

}  // namespace diptych
