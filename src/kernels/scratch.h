#pragma once

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <new>

namespace diptych::kernels {

// Aligned working memory, which only grows. It starts as zeros, so what is read but not used is never slow.
template <class T>
class Scratch {
 public:
  T* reserve(size_t size) {
    if (size > capacity_) {
      capacity_ = 0;
      values_ = hwy::AllocateAligned<T>(size);
      if (!values_) throw std::bad_alloc();
      std::fill_n(values_.get(), size, T{});
      capacity_ = size;
    }
    return values_.get();
  }

 private:
  hwy::AlignedFreeUniquePtr<T[]> values_;
  size_t capacity_ = 0;
};

}  // namespace diptych::kernels
