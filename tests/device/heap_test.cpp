#include <ATen/ops/empty.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>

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

int resident_megabytes() {
  int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return static_cast<int>(resident * getpagesize() / 1'000'000);
}

// As when a model's weights have moved into the flat buffer.
int megabytes_returned() {
  keep_freed_memory();
  at::Tensor old = at::empty(100'000'000, at::kByte).fill_(1);
  const at::Tensor kept = old.clone();
  old.reset();
  const int before = resident_megabytes();
  return_freed_memory();
  return std::max(0, before - resident_megabytes());
}

TEST(HeapDeathTest, AHoleInTheHeapCanBeReturned) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto is_most = [](int status) { return WIFEXITED(status) && WEXITSTATUS(status) > 90; };
  EXPECT_EXIT(_exit(megabytes_returned()), is_most, "");
}

}  // namespace
}  // namespace diptych
