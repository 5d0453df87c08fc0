#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace diptych::ops {

// From the gradient of an output to the gradient of the input. It adds to its parameters' gradients itself.
using Backward = std::function<at::Tensor(const at::Tensor& grad)>;

// Makes a hand-written forward and backward pair one node of autograd's graph, so that it mixes with ordinary ATen
// calls. `output` was computed from `input.detach()`; `input` may be undefined. Does nothing when gradients are off.
at::Tensor with_backward(at::Tensor output, const at::Tensor& input, Backward backward);

// Runs the graph back from `output`, and frees it.
void backpropagate(const at::Tensor& output, const at::Tensor& grad);

}  // namespace diptych::ops
