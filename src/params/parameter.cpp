#include "params/parameter.h"

#include <utility>

#include "ops/autograd.h"
#include "ops/matmul.h"

namespace diptych {

at::Tensor Parameter::multiply(const at::Tensor& x, int64_t first, int64_t count, const at::Tensor& bias) {
  if (grad_.defined()) return ops::matmul(x, matrix_.narrow(0, first, count).t(), bias);
  return ops::frozen_linear(x, frozen(first, count), bias);
}

ops::Activated Parameter::multiply_gelu(const at::Tensor& x, const at::Tensor& bias, Gelu form) {
  if (grad_.defined()) return ops::matmul_gelu(x, matrix_.t(), bias, form);
  return {.y = ops::frozen_linear(x, frozen(0, shape_[0]), bias, form)};
}

const ops::FrozenMatrix& Parameter::frozen(int64_t first, int64_t count) {
  const std::scoped_lock lock(frozen_mutex_);
  ops::FrozenMatrix& rows = frozen_[{first, count}];
  if (rows.parts.empty()) rows = ops::freeze(matrix_.narrow(0, first, count), in_integers_);
  return rows;
}

// A loaded value lies wherever its file has it, and on some processors MKL rounds differently by the address.
at::Tensor Parameter::aligned_value() {
  constexpr uintptr_t kCacheLine = 64;
  if (!value_.is_cpu() || reinterpret_cast<uintptr_t>(value_.const_data_ptr()) % kCacheLine == 0) return value_;
  const std::scoped_lock lock(frozen_mutex_);
  if (!aligned_copy_.defined()) aligned_copy_ = value_.clone();
  return aligned_copy_;
}

at::Tensor Parameter::tracked() {
  if (is_locked_) return aligned_value();
  return ops::with_backward(aligned_value(), {}, [this](const at::Tensor& grad) {
    add_grad(grad);
    finish_grad();
    return at::Tensor();
  });
}

bool Parameter::claim_stale_grad() {
  TORCH_CHECK(!is_locked_, name_, " is locked, and has no gradient");
  TORCH_CHECK(!grad_is_in_flight_, "the gradient of ", name_, " was written after it was finished");
  return std::exchange(grad_is_stale_, false);
}

void Parameter::finish_grad() {
  if (on_finished_) std::exchange(on_finished_, nullptr)();
}

const at::Tensor& Parameter::grad() {
  if (claim_stale_grad()) grad_.zero_();
  return grad_;
}

void Parameter::add_grad(const at::Tensor& grad) {
  if (claim_stale_grad()) {
    grad_.copy_(grad);
  } else {
    grad_.add_(grad);
  }
}

void Parameter::add_grad_product(const at::Tensor& left, const at::Tensor& right, int64_t first_row) {
  const bool overwrite = left.size(0) == shape_[0] && claim_stale_grad();
  const at::Tensor rows = grad().view({shape_[0], -1}).narrow(0, first_row, left.size(0));
  ops::matmul_into(rows, left, right, overwrite ? at::Tensor() : rows);
}

}  // namespace diptych
