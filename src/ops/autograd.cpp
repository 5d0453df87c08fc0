#include "ops/autograd.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>

namespace diptych::ops {
namespace {

namespace autograd = torch::autograd;

class OperatorNode : public autograd::Node {
 public:
  OperatorNode(autograd::edge_list inputs, Backward backward)
      : Node(std::move(inputs)), backward_(std::move(backward)) {}

  void release_variables() override { backward_ = nullptr; }

 private:
  Tensors apply(Tensors&& grads) override {
    Tensors results = std::ranges::any_of(grads, &at::Tensor::defined) ? backward_(grads) : Tensors();
    results.resize(num_outputs());
    return results;
  }

  Backward backward_;
};

// With the highest sequence number, it runs as soon as it can.
class LeafNode : public autograd::Node {
 public:
  explicit LeafNode(std::function<void(const at::Tensor&)> arrive) : Node(UINT64_MAX), arrive_(std::move(arrive)) {}

 private:
  Tensors apply(Tensors&& grads) override {
    arrive_(grads[0]);
    return {};
  }

  std::function<void(const at::Tensor&)> arrive_;
};

// LibTorch holds nodes by shared_ptr or by intrusive_ptr, depending on its version.
using NodePointer = decltype(autograd::Edge::function);

template <class Node, class Pointer = NodePointer, class... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<Node>(std::forward<Arguments>(arguments)...);
  } else {
    return Pointer::unsafe_steal_from_new(new Node(std::forward<Arguments>(arguments)...));
  }
}

// A new handle, because the node may hold `value`, and must not own what owns it.
at::Tensor result_of(const NodePointer& node, const at::Tensor& value) {
  at::Tensor result = value.variable_data();
  autograd::create_gradient_edge(result, node);
  return result;
}

}  // namespace

bool needs_backward(at::TensorList inputs) {
  return at::GradMode::is_enabled() &&
         std::ranges::any_of(inputs, [](const at::Tensor& input) { return input.defined() && input.requires_grad(); });
}

Tensors with_joint_backward(Tensors outputs, at::TensorList inputs, Backward backward) {
  if (!needs_backward(inputs)) return outputs;
  const NodePointer node = make_node<OperatorNode>(autograd::collect_next_edges(inputs), std::move(backward));
  for (at::Tensor& output : outputs) output = result_of(node, output);
  return outputs;
}

at::Tensor taking_any_gradient(at::Tensor output) {
  if (output.grad_fn()) output.grad_fn()->mutable_input_metadata(output.output_nr()).set_grad_dtype(std::nullopt);
  return output;
}

at::Tensor leaf(const at::Tensor& value, std::function<void(const at::Tensor&)> arrive) {
  return result_of(make_node<LeafNode>(std::move(arrive)), value);
}

void before_backward(at::TensorList outputs, const std::function<void()>& hook) {
  for (const at::Tensor& output : outputs) {
    if (output.defined() && output.requires_grad())
      output.register_hook([hook](const at::Tensor& /*grad*/) { hook(); });
  }
}

at::Tensor writable(at::Tensor x) {
  x = x.variable_data();  // Lets go of the tensor that it may be a view of.
  return x.is_contiguous() && x.storage().use_count() == 1 ? x : x.clone(at::MemoryFormat::Contiguous);
}

void backpropagate(const std::vector<Start>& starts) {
  // An accelerator's nodes would otherwise run on another thread.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  Tensors outputs, grads;
  for (const auto& [output, grad] : starts) {
    if (!output.defined() || !output.requires_grad()) continue;
    outputs.push_back(output);
    grads.push_back(grad);
  }
  if (!outputs.empty()) autograd::backward(outputs, grads);
}

}  // namespace diptych::ops
