#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <span>

// What each operator is tried on. self_check.h runs a trial twice and compares the results.
namespace diptych::ops {

enum class Depth : uint8_t {
  kQuick,     // A few small cases of the usual widths.
  kThorough,  // Also odd shapes, and sizes at which a kernel or a vendor's limit splits the work.
};

// One run of a trial. Every run draws the same inputs; the reference gets them in fp64, on the CPU.
class TrialRun {
 public:
  TrialRun(c10::Device device, at::ScalarType compute_type, Depth depth, bool is_reference);

  at::Tensor wide(at::IntArrayRef shape, double scale = 1, double shift = 0);  // Normal values in fp32.
  at::Tensor narrow(at::IntArrayRef shape, double scale = 1);                  // The same in the compute type.
  at::Tensor bytes(at::IntArrayRef shape);
  at::ScalarType narrow_type() const { return is_reference_ ? at::kDouble : compute_type_; }

  // The first `quick` of `all`, or every one.
  template <class Case>
  std::vector<Case> cases(size_t quick, std::vector<Case> all) const {
    if (depth_ == Depth::kQuick) all.resize(quick);
    return all;
  }

  std::vector<at::Tensor> forward, backward;  // The results.

 private:
  at::Tensor draw(at::IntArrayRef shape, double scale, double shift, at::ScalarType type);

  c10::Device device_;
  at::ScalarType compute_type_;
  Depth depth_;
  bool is_reference_;
  at::Generator generator_;
};

struct Trial {
  const char* name;  // In the dispatcher, of the forward operator.
  void (*run)(TrialRun&);
  // Puts the plain forms in the place of the pair, for good. With a `fault`, any use of them fails with that message.
  // Null for what is not an operator.
  void (*replace)(const char* fault) = nullptr;
};

std::span<const Trial> trials();

}  // namespace diptych::ops
