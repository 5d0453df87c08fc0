#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/multiples.h"
#include "kernels/kernels.h"

// The CPU operators divide work in fp32 or bf16 among threads and hand it to kernels/. Other types take the plain form.
namespace diptych::ops::cpu {

// Below this many values, waking another thread costs more than it saves.
constexpr int64_t kValuesPerThread = 16384;

inline int64_t grain_for(int64_t values_per_item) {
  return std::max<int64_t>(1, kValuesPerThread / std::max<int64_t>(1, values_per_item));
}

// Calls `work(task)` for each task below `count`. A thread goes through its own stretch of them in order, and then
// helps the others, so one that shares its core with the loader holds nobody up.
template <class Work>
void for_each_task(int64_t count, const Work& work) {
  struct alignas(64) Stretch {
    std::atomic<int64_t> done = 0;
  };
  const int64_t threads = std::min<int64_t>(count, at::get_num_threads());
  std::vector<Stretch> stretches(threads);
  at::parallel_for(0, threads, 1, [&](int64_t own, int64_t /*end*/) {
    for (int64_t i = own; i < own + threads; ++i) {
      const int64_t first = count * (i % threads) / threads;
      const int64_t end = count * (i % threads + 1) / threads;
      std::atomic<int64_t>& done = stretches[i % threads].done;
      if (first + done >= end) continue;  // Looking is cheaper than taking.
      for (int64_t task = first + done++; task < end; task = first + done++) work(task);
    }
  });
}

inline bool is_dense_float(const at::Tensor& x) { return x.scalar_type() == at::kFloat && x.is_contiguous(); }
inline bool is_dense_float(const std::optional<at::Tensor>& x) { return !x || is_dense_float(*x); }

template <class... Tensors>
bool are_dense_floats(const Tensors&... tensors) {
  return (is_dense_float(tensors) && ...);
}

// The start of a row; null for a tensor that is absent.
inline float* row(const at::Tensor& x, int64_t index = 0) {
  return x.defined() ? x.data_ptr<float>() + index * x.stride(0) : nullptr;
}
inline float* row(const std::optional<at::Tensor>& x, int64_t index = 0) { return x ? row(*x, index) : nullptr; }

// Whether kernels can load and store activations of this type.
inline bool is_stored_type(at::ScalarType type) { return type == at::kFloat || type == at::kBFloat16; }
inline bool is_dense(const at::Tensor& x) { return is_stored_type(x.scalar_type()) && x.is_contiguous(); }
inline bool is_dense(const std::optional<at::Tensor>& x) { return !x || is_dense(*x); }

// All are dense, and of one such type.
inline bool are_dense_alike(const at::Tensor& x, const std::optional<at::Tensor>& a,
                            const std::optional<at::Tensor>& b = {}) {
  const auto is_alike = [&](const auto& other) { return !other || other->scalar_type() == x.scalar_type(); };
  return is_dense(x) && is_dense(a) && is_dense(b) && is_alike(a) && is_alike(b);
}

// A matrix from (row, column) on, or a vector as the same row again and again. Null for a tensor that is absent.
template <class T>
kernels::Rows<T> rows_from(const at::Tensor& x, int64_t row = 0, int64_t column = 0) {
  if (!x.defined()) return {};
  TORCH_INTERNAL_ASSERT(x.element_size() == sizeof(T));
  return kernels::Rows<T>{static_cast<T*>(x.data_ptr()), x.dim() == 1 ? 0 : x.stride(0)}.from(row, column);
}

inline bool is_bf16(const at::Tensor& x) { return x.defined() && x.scalar_type() == at::kBFloat16; }

inline kernels::InputRows input_from(const at::Tensor& x, int64_t row = 0, int64_t column = 0) {
  if (is_bf16(x)) return rows_from<const kernels::Bf16>(x, row, column);
  return rows_from<const float>(x, row, column);
}

inline kernels::OutputRows output_from(const at::Tensor& x, int64_t row = 0, int64_t column = 0) {
  if (is_bf16(x)) return rows_from<kernels::Bf16>(x, row, column);
  return rows_from<float>(x, row, column);
}

inline at::Tensor or_undefined(const std::optional<at::Tensor>& x) { return x.value_or(at::Tensor()); }

// Calls `work(first_row, rows, sums)` on chunks of the rows of `x`, where `sums` is `count` zeroed rows to add to, and
// returns their totals, [count, width]. The chunks do not depend on the threads, so neither does the rounding.
template <class Work>
at::Tensor sum_over_rows(const at::Tensor& x, int64_t count, const Work& work) {
  constexpr int64_t kRowsPerChunk = 32;  // The partial sums then add 1/32 of a pass each.
  const int64_t rows = x.size(0);
  const at::Tensor partial = x.new_zeros({ceil_div(rows, kRowsPerChunk), count, x.size(1)}, at::kFloat);
  at::parallel_for(0, partial.size(0), grain_for(kRowsPerChunk * x.size(1)), [&](int64_t begin, int64_t end) {
    for (int64_t chunk = begin; chunk < end; ++chunk) {
      const int64_t first = chunk * kRowsPerChunk;
      work(first, std::min(kRowsPerChunk, rows - first), row(partial, chunk));
    }
  });
  return partial.sum(0);
}

}  // namespace diptych::ops::cpu
