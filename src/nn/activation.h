#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace diptych {

// Packed rows [rows, width] on their way into a layer. The outputs of norms and of activation functions come with a way
// to make them again, which a backward pass then keeps in their place. That takes under 1% of a step, and saves 6 of
// every 16 values that a block would keep.
struct Activation {
  using Remake = std::function<at::Tensor()>;

  Activation() = default;
  Activation(at::Tensor rows, Remake again = {})  // NOLINT(google-explicit-constructor)
      : value(std::move(rows)), remake(std::move(again)) {}

  // What a backward pass keeps in order to have the value.
  Remake saved() const {
    if (remake) return remake;
    return [kept = value.detach()] { return kept; };
  }

  at::Tensor value;
  Remake remake;  // May be empty.
};

// The residual stream [rows, width] is `residual + branch`, in fp32. That sum is left to the next norm, which fuses it.
struct Stream {
  at::Tensor sum() const { return branch.defined() ? residual.add(branch) : residual; }

  at::Tensor residual;
  at::Tensor branch;  // May be undefined.
};

}  // namespace diptych
