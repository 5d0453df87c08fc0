#include <ATen/ops/empty.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include "device/devices.h"

namespace diptych {
namespace {

// As in a model's layers: a large temporary, and something small that stays.
int megabytes_of_growth() {
  keep_freed_memory();
  const int before = mallinfo().arena;
  std::vector<at::Tensor> kept;
  for (int layer = 0; layer < 20; ++layer) {
    const at::Tensor temporary = at::empty(10'000'000, at::kByte);
    TORCH_CHECK(reinterpret_cast<uintptr_t>(temporary.data_ptr()) % 64 == 0);
    kept.push_back(at::empty(200'000, at::kByte));
  }
  return (mallinfo().arena - before) / 1'000'000;
}

// In a process of its own, since the allocator stays.
TEST(HeapDeathTest, AFreedTensorMakesRoomForTheNextOfItsSize) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto is_small = [](int status) { return WIFEXITED(status) && WEXITSTATUS(status) < 30; };
  EXPECT_EXIT(_exit(megabytes_of_growth()), is_small, "");
}

}  // namespace
}  // namespace diptych
