#pragma once

#include <map>
#include <mutex>

#include "device/runtime.h"
#include "ops/packed_linear.h"

namespace diptych {

// How far a weight's products follow --precision.
enum class Arithmetic : uint8_t { kAny, kNoIntegers, kFloat32 };

// A parameter as a factor of products: [shape[0], the rest], in the type of those products.
class Matrix {
 public:
  Matrix(const Runtime& runtime, Arithmetic arithmetic)
      : type_(arithmetic == Arithmetic::kFloat32 ? at::kFloat : runtime.compute_type()),
        in_integers_(arithmetic == Arithmetic::kAny && runtime.precision == Precision::kInt8) {}

  at::ScalarType type() const { return type_; }
  const at::Tensor& values() const { return values_; }  // After `follow` they are not yet rounded to that type.

  // A `weight` of that type is viewed, and not copied.
  void assign(const at::Tensor& weight) {
    values_ = weight.flatten(1).to(type_);
    packed_.clear();
  }

  // Views a weight in fp32, and leaves its rounding to each product.
  void follow(const at::Tensor& weight) {
    values_ = weight.flatten(1);
    packed_.clear();
  }

  void release() {
    values_.reset();
    packed_.clear();
  }

  // `count` rows from `first` on, packed on first use. Only for a weight that is not being trained.
  const ops::PackedMatrix& packed(int64_t first, int64_t count) {
    const std::scoped_lock lock(mutex_);
    ops::PackedMatrix& rows = packed_[{first, count}];
    if (rows.parts.empty()) rows = ops::pack_matrix(values_.narrow(0, first, count), in_integers_);
    return rows;
  }

 private:
  at::ScalarType type_;
  bool in_integers_;
  at::Tensor values_;
  std::mutex mutex_;
  std::map<std::pair<int64_t, int64_t>, ops::PackedMatrix> packed_;
};

}  // namespace diptych
