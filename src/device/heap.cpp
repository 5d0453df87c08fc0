#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <malloc.h>
#include <sys/mman.h>

#include <climits>
#include <memory>

#include "device/devices.h"

namespace diptych {
namespace {

// Many systems give huge pages only to memory that asks. They take fewer faults to fill, and fewer misses to pass over.
void ask_for_huge_pages(uint8_t* block, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  void* start = block;
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr)
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

// LibTorch's own allocator calls posix_memalign, which looks for more than it hands out. The place of a freed tensor is
// then too small for the next of that size, and a heap that is never trimmed grows by one tensor after another.
struct HeapAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, nullptr, release, c10::kCPU};
    if (bytes > PTRDIFF_MAX) throw std::bad_alloc();
    auto* block = static_cast<uint8_t*>(::operator new(bytes + c10::gAlignment));
    ask_for_huge_pages(block, bytes);
    const auto offset = static_cast<uint8_t>(c10::gAlignment - reinterpret_cast<uintptr_t>(block) % c10::gAlignment);
    block[offset - 1] = offset;
    return {block + offset, block + offset, release, c10::kCPU};
  }

  static void release(void* data) {
    if (auto* start = static_cast<uint8_t*>(data)) ::operator delete(start - start[-1]);
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

}  // namespace

void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  c10::SetCPUAllocator(new HeapAllocator());  // Never deleted, since static tensors may outlive any object.
}

void return_freed_memory() { malloc_trim(0); }

}  // namespace diptych
