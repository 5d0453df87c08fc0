#pragma once

#include "nn/lora/options.h"
#include "nn/module.h"
#include "ops/dropout.h"

namespace diptych {

// The ends of the names of a matrix's two factors. They follow the matrix's own name, and for a third of a matrix that
// holds q, k and v its letter too.
constexpr std::string_view kLoraDown = ".lora_A", kLoraUp = ".lora_B";

// LoRA for the matrix W of a layer, which then computes x W' + scale * dropout(x) A' B'. Every layer that can have one
// holds an Adapter, which has no parameters until `attach`.
class Adapter : public Module {
 public:
  // The `stride` is that of a convolution, and 0 for a layer on rows.
  Adapter(Module& layer, Parameter& weight, int64_t stride = 0)
      : Module(layer.child("")), weight_(weight), stride_(stride) {}

  // What equal parts of the layer's outputs are, in order. Each has factors of its own. A layer with none takes no
  // LoRA.
  std::vector<LoraTarget> roles;

  const Parameter& weight() const { return weight_; }

  // Declares factors for the parts that `wants` chooses by their role and the name that their factors begin with.
  void attach(const LoraOptions& options, const std::function<bool(LoraTarget, const std::string&)>& wants);
  bool is_attached() const { return !parts_.empty(); }

  // What a forward pass leaves for its backward pass.
  struct Pass {
    int64_t first_output = 0;
    std::vector<size_t> parts;
    at::Tensor down, up;  // Those parts' A one above the other, and their scale * B along a diagonal.
    at::Tensor hidden;
    ops::Mask mask;
  };

  // Adds its term to `y`, which is the layer's outputs from `first_output` on. The result has no parts if it has none.
  Pass add_to(const at::Tensor& y, const at::Tensor& x, int64_t first_output = 0) const;

  // Those that `backward` gives a gradient to.
  std::vector<at::Tensor> leaves(const Pass& pass) const;

  // Also adds to `dx`, if that is defined.
  void backward(const Pass& pass, const at::Tensor& dy, const at::Tensor& x, const at::Tensor& dx) const;

 private:
  struct Part {
    int64_t first_output;
    Parameter *down, *up;
  };
  int64_t outputs_of_part() const { return weight_.shape()[0] / std::ssize(roles); }
  at::Tensor place_in(const at::Tensor& up, const Pass& pass, int64_t index) const;

  Parameter& weight_;
  int64_t stride_;
  LoraOptions options_;
  uint32_t salt_ = 0;
  std::vector<Part> parts_;
};

}  // namespace diptych
