#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>

namespace diptych {

// Up to this many rows, all pairs are compared. Beyond it Faiss's inverted lists are searched, if the build has them.
constexpr int64_t kMostRowsComparedExactly = 50'000;

// Gives `take` each of the `chosen` rows with those of its 16 nearest that have at least that dot product with it, as
// places in `chosen`. The rows are on the CPU, have like lengths, and need not be contiguous.
void for_each_close_pair(const at::Tensor& rows, std::span<const int64_t> chosen, float least,
                         const std::function<void(int64_t, int64_t)>& take);

}  // namespace diptych
