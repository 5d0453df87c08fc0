#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nn/gradient.h"
#include "nn/init.h"
#include "nn/matrix.h"

namespace diptych {

// Under which optimizers a parameter decays. timm's leave out the tables that a model names, and open_clip's do not.
enum class WeightDecay : uint8_t { kNever, kExceptInTimm, kAlways };

// A stretch of a flat buffer.
struct Extent {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  at::Tensor of(const at::Tensor& flat) const { return flat.slice(0, begin, end); }
};

class FlatParameter;

// One named fp32 tensor of a model. A Module declares it, and the ParameterStore gives it a value and a gradient.
class Parameter {
 public:
  Parameter(std::string name, std::vector<int64_t> shape, Init init)
      : decay(shape.size() < 2 ? WeightDecay::kNever : WeightDecay::kAlways),
        name_(std::move(name)),
        shape_(std::move(shape)),
        init_(init) {}

  const std::string& name() const { return name_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return c10::multiply_integers(shape_); }
  const at::Tensor& value() const { return value_; }  // If ranks divide it, only while its block runs.

  // The value for a forward pass. If the parameter is trained, autograd then brings its gradient here.
  at::Tensor tracked();

  // Undefined unless the parameter is trained. An operator that adds to `grad()` itself names this among its inputs.
  const at::Tensor& leaf() const { return leaf_; }
  bool is_trained() const { return leaf_.defined(); }
  Gradient& grad() const;

  // Has the store keep a `matrix()` of it up to date.
  void use_as_matrix(const Runtime& runtime, Arithmetic arithmetic) {
    matrix_ = std::make_unique<Matrix>(runtime, arithmetic);
  }
  bool is_matrix() const { return matrix_ != nullptr; }
  Matrix& matrix() const { return *matrix_; }

  // Where this rank's part of it lies in the flat buffers, with the zeros that align the next one.
  Extent extent() const { return extent_; }

  // These count until the store's `make_trainable`.
  bool requires_grad = true;
  WeightDecay decay;
  double lr_scale = 1;
  bool stays_whole = false;  // Ranks do not divide it, even if it is a matrix of a block.

  bool is_in_base = false;  // Of a LoRA run, whose checkpoints then leave it out.

 private:
  friend class FlatParameter;
  friend class ParameterStore;

  std::string name_;
  std::vector<int64_t> shape_;
  Init init_;
  at::Tensor value_, aligned_copy_, leaf_;
  Extent extent_;
  const FlatParameter* divided_in_ = nullptr;
  std::unique_ptr<Matrix> matrix_;
  std::unique_ptr<Gradient> grad_;
};

}  // namespace diptych
