#include "ops/autograd.h"

#include <ATen/core/grad_mode.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>

namespace diptych::ops {
namespace {

namespace autograd = torch::autograd;

class PairNode : public autograd::Node {
 public:
  PairNode(autograd::edge_list inputs, JointBackward backward)
      : Node(std::move(inputs)), backward_(std::move(backward)) {}

  void release_variables() override { backward_ = nullptr; }

 private:
  autograd::variable_list apply(autograd::variable_list&& grads) override { return backward_(grads[0]); }

  JointBackward backward_;
};

// LibTorch holds nodes by shared_ptr or by intrusive_ptr, depending on its version.
using NodePointer = decltype(autograd::Edge::function);

template <class Pointer = NodePointer>
Pointer make_node(autograd::edge_list inputs, JointBackward backward) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<PairNode>(std::move(inputs), std::move(backward));
  } else {
    return Pointer::unsafe_steal_from_new(new PairNode(std::move(inputs), std::move(backward)));
  }
}

}  // namespace

at::Tensor with_backward(at::Tensor output, const at::Tensor& input, Backward backward) {
  return with_joint_backward(std::move(output), {input}, [backward = std::move(backward)](const at::Tensor& grad) {
    return std::vector{backward(grad)};
  });
}

at::Tensor with_joint_backward(at::Tensor output, const std::vector<at::Tensor>& inputs, JointBackward backward) {
  if (!at::GradMode::is_enabled()) return output;
  // A new handle, because `backward` may hold `output`, and the node must not own what owns it.
  output = output.variable_data();
  autograd::create_gradient_edge(output, make_node(autograd::collect_next_edges(inputs), std::move(backward)));
  return output;
}

void backpropagate(const std::vector<Start>& starts) {
  // An accelerator's nodes would otherwise run on another thread.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  autograd::variable_list outputs, grads;
  for (const auto& [output, grad] : starts) {
    if (!output.defined() || !output.requires_grad()) continue;
    outputs.push_back(output);
    grads.push_back(grad);
  }
  if (!outputs.empty()) autograd::backward(outputs, grads);
}

}  // namespace diptych::ops
