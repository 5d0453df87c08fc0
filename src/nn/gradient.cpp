#include "nn/gradient.h"

#include <utility>

#include "ops/matmul.h"

namespace diptych {

bool Gradient::claim_if_stale() {
  TORCH_CHECK(sum_.defined(), "a block's gradient was used outside its backward pass, when other ranks have it");
  TORCH_CHECK(!is_in_flight_, "a gradient of ", sum_.sizes(), " was written after it was finished");
  return std::exchange(is_stale_, false);
}

const at::Tensor& Gradient::sum() {
  if (claim_if_stale()) sum_.zero_();
  return sum_;
}

void Gradient::add(const at::Tensor& grad) {
  if (claim_if_stale()) {
    sum_.copy_(grad);
  } else {
    sum_.add_(grad);
  }
}

void Gradient::add_product(const at::Tensor& left, const at::Tensor& right, int64_t first_row) {
  const bool overwrites = left.size(0) == sum_.size(0) && claim_if_stale();
  const at::Tensor rows = sum().flatten(1).narrow(0, first_row, left.size(0));
  ops::matmul_into(rows, left, right, overwrites ? at::Tensor() : rows);
}

void Gradient::finish() {
  if (on_finish_) std::exchange(on_finish_, nullptr)();
}

}  // namespace diptych
