#include "formats/host_tensor.h"

#include <algorithm>

#include "base/error.h"

namespace diptych {
namespace {

// a * b + c
int64_t checked_multiply_add(int64_t a, int64_t b, int64_t c) {
  int64_t result = 0;
  if (a < 0 || b < 0 || __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    fail("a tensor has an impossible shape");
  }
  return result;
}

}  // namespace

std::vector<int64_t> contiguous_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = checked_multiply_add(strides[i - 1], shape[i - 1], 0);
  return strides;
}

int64_t extent_in_bytes(const HostTensor& tensor) {
  if (tensor.shape.size() != tensor.strides.size() ||
      std::ranges::any_of(tensor.shape, [](int64_t n) { return n < 0; })) {
    fail("a tensor has an impossible shape");
  }
  if (std::ranges::count(tensor.shape, 0) > 0) return 0;
  int64_t elements = 1;
  for (size_t i = 0; i < tensor.shape.size(); ++i) {
    elements = checked_multiply_add(tensor.shape[i] - 1, tensor.strides[i], elements);
  }
  return checked_multiply_add(elements, info(tensor.dtype).size, 0);
}

}  // namespace diptych
