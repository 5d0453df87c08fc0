#pragma once

#include "nn/linear.h"
#include "ops/dropout.h"

namespace diptych {

Activation gelu(const at::Tensor& x, Gelu form);

// The second branch of a block. The mask is for its hidden values.
using FeedForward = Layer<at::Tensor(const Activation& x, const ops::Mask& mask)>;

class Mlp : public FeedForward {
 public:
  struct Options {
    int64_t width, hidden;
    Gelu gelu;
    Init first, second;       // The two matrices.
    bool zero_biases = true;  // Or else they are as PyTorch makes them.
    std::array<const char*, 2> names{"fc1", "fc2"};
    Arithmetic arithmetic = Arithmetic::kAny;
    bool as_convolutions = false;  // The matrices are then stored as [outputs, inputs, 1, 1].
  };
  Mlp(const Scope& scope, const Options& options);

 private:
  at::Tensor forward(const Activation& x, const ops::Mask& mask) const override;

  Linear first_, second_;
  Gelu form_;
};

}  // namespace diptych
