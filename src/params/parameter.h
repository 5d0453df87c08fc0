#pragma once

#include <ATen/core/Tensor.h>

#include <cmath>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "ops/frozen_linear.h"
#include "ops/matmul_gelu.h"

namespace diptych {

// The distribution that a parameter starts from.
struct Init {
  enum class Kind : uint8_t { kConstant, kNormal, kUniform };
  Kind kind;
  double value;

  static Init constant(double value) { return {Kind::kConstant, value}; }
  static Init normal(double deviation) { return {Kind::kNormal, deviation}; }
  static Init uniform(double bound) { return {Kind::kUniform, bound}; }

  // What PyTorch gives a linear layer or a convolution, and its bias.
  static Init by_fan_in(int64_t inputs) { return uniform(1 / std::sqrt(inputs)); }
};

// Whether a matrix is rounded to integers when the precision is int8.
enum class Rounding : uint8_t { kAllowed, kNever };

// One named fp32 tensor of a model, and its gradient. Every gradient is written through this class, in place.
class Parameter {
 public:
  Parameter(std::string name, std::vector<int64_t> shape, Init init)
      : name_(std::move(name)), shape_(std::move(shape)), init_(init) {}

  const std::string& name() const { return name_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return c10::multiply_integers(shape_); }
  const at::Tensor& value() const { return value_; }

  // Keeps it out of training: it then has no gradient, and nothing may be added to one. Before `make_trainable`.
  void lock() { is_locked_ = true; }
  bool is_locked() const { return is_locked_; }

  // For the position tables that timm's optimizers do not decay.
  void exempt_from_timm_decay() { is_exempt_from_timm_decay_ = true; }
  bool is_exempt_from_timm_decay() const { return is_exempt_from_timm_decay_; }

  // The value as a matrix [shape[0], the rest], in the type of matrix products. The store keeps it up to date once
  // `use_as_matrix` has been called.
  void use_as_matrix(Rounding rounding) {
    is_factor_ = true;
    rounding_ = rounding;
  }
  const at::Tensor& matrix() const { return matrix_; }

  // x * W' + bias, where W is `count` rows of that matrix from `first` on. Unless it is being trained, they are first
  // put in the form that the device multiplies by fastest, once. `bias` may be undefined.
  at::Tensor multiply(const at::Tensor& x, int64_t first, int64_t count, const at::Tensor& bias);

  // GELU(x * W' + bias) for the whole matrix. The product before the bias is kept only if the matrix is being trained.
  ops::Activated multiply_gelu(const at::Tensor& x, const at::Tensor& bias, Gelu form);

  // The value for use in ordinary ATen calls, whose gradient then arrives here by autograd. Once for each pass.
  at::Tensor tracked();

  // What has been added since the store's `clear_grads`, for adding more in place.
  const at::Tensor& grad();
  void add_grad(const at::Tensor& grad);

  // Adds left * right to the rows of the gradient, as a matrix, from `first_row` on.
  void add_grad_product(const at::Tensor& left, const at::Tensor& right, int64_t first_row = 0);

  // Says that this backward pass will add no more, so that the sum over the ranks can start early. Never required.
  void finish_grad();

 private:
  friend class ParameterStore;
  friend class GradientSum;
  bool claim_stale_grad();
  at::Tensor aligned_value();
  const ops::FrozenMatrix& frozen(int64_t first, int64_t count);

  std::string name_;
  std::vector<int64_t> shape_;
  Init init_;
  bool is_locked_ = false;
  bool is_exempt_from_timm_decay_ = false;
  bool is_factor_ = false;
  Rounding rounding_ = Rounding::kAllowed;
  int64_t offset_ = 0;  // In the flat buffers.
  at::Tensor value_;
  at::Tensor matrix_;
  bool in_integers_ = false;
  std::mutex frozen_mutex_;
  std::map<std::pair<int64_t, int64_t>, ops::FrozenMatrix> frozen_;  // By first row and count.
  at::Tensor aligned_copy_;
  at::Tensor grad_;
  bool grad_is_stale_ = true;  // The first write overwrites, which saves a pass to zero the buffer and one to read it.
  std::function<void()> on_finished_;
  bool grad_is_in_flight_ = false;
};

}  // namespace diptych
