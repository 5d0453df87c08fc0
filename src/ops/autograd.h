#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

// Joins fused operators to LibTorch's autograd, so that they mix with ordinary ATen calls.
namespace diptych::ops {

using Tensors = std::vector<at::Tensor>;

// Whether gradients are on, and any of `inputs` takes one. An input may be undefined.
bool needs_backward(at::TensorList inputs);

// From the outputs' gradients to the inputs'. Any of either may be undefined, and the result may stop short.
using Backward = std::function<Tensors(Tensors& grads)>;

// Returns `outputs` as the results of one node of the graph, or as they are unless `needs_backward(inputs)`.
Tensors with_joint_backward(Tensors outputs, at::TensorList inputs, Backward backward);

// The same for one output, where `backward` takes that output's gradient.
template <class Function>
at::Tensor with_backward(at::Tensor output, at::TensorList inputs, Function backward) {
  if (!needs_backward(inputs)) return output;
  return with_joint_backward({std::move(output)}, inputs, [backward = std::move(backward)](Tensors& grads) mutable {
    return Tensors(backward(std::move(grads[0])));
  })[0];
}

// Lets a result of `with_backward` get its gradient in any type. Autograd would otherwise spend a pass on rounding the
// residual stream's gradient for a branch in 16 bits.
at::Tensor taking_any_gradient(at::Tensor output);

// `value` as a start of graphs. Each backward pass that reaches it calls `arrive` once, after all its uses, with the
// sum of what they returned for it. That is undefined if they returned nothing.
at::Tensor leaf(const at::Tensor& value, std::function<void(const at::Tensor& grad)> arrive);

// Calls `hook` whenever a backward pass is about to go back from one of `outputs`, any of which may be undefined.
void before_backward(at::TensorList outputs, const std::function<void()>& hook);

// A contiguous tensor that a backward pass may overwrite: `x` itself if nothing else sees its memory, or else a copy.
at::Tensor writable(at::Tensor x);

// An output, and the gradient of the loss there.
using Start = std::pair<at::Tensor, at::Tensor>;

// Runs the graph back from those outputs that depend on anything that is trained, and frees it.
void backpropagate(const std::vector<Start>& starts);
inline void backpropagate(const at::Tensor& output, const at::Tensor& grad) { backpropagate({Start(output, grad)}); }

}  // namespace diptych::ops
