#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace diptych::ops {

// From the gradient of an output to the gradient of the input. It adds to its parameters' gradients itself.
using Backward = std::function<at::Tensor(const at::Tensor& grad)>;

// Makes a hand-written forward and backward pair one node of autograd's graph, so that it mixes with ordinary ATen
// calls. `output` was computed from `input.detach()`; `input` may be undefined. Does nothing when gradients are off.
at::Tensor with_backward(at::Tensor output, const at::Tensor& input, Backward backward);

// The same with a gradient for each of several inputs.
using JointBackward = std::function<std::vector<at::Tensor>(const at::Tensor& grad)>;
at::Tensor with_joint_backward(at::Tensor output, const std::vector<at::Tensor>& inputs, JointBackward backward);

// An output, and the gradient of the loss there.
using Start = std::pair<at::Tensor, at::Tensor>;

// Runs the graph back from those outputs that depend on anything that is trained, and frees it.
void backpropagate(const std::vector<Start>& starts);
inline void backpropagate(const at::Tensor& output, const at::Tensor& grad) { backpropagate({Start(output, grad)}); }

}  // namespace diptych::ops
