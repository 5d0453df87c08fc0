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
  PairNode(autograd::edge_list inputs, Backward backward) : Node(std::move(inputs)), backward_(std::move(backward)) {}

  void release_variables() override { backward_ = nullptr; }

 private:
  autograd::variable_list apply(autograd::variable_list&& grads) override { return {backward_(grads[0])}; }

  Backward backward_;
};

// LibTorch holds nodes by shared_ptr or by intrusive_ptr, depending on its version.
using NodePointer = decltype(autograd::Edge::function);

template <class Pointer = NodePointer>
Pointer make_node(autograd::edge_list inputs, Backward backward) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<PairNode>(std::move(inputs), std::move(backward));
  } else {
    return Pointer::unsafe_steal_from_new(new PairNode(std::move(inputs), std::move(backward)));
  }
}

}  // namespace

at::Tensor with_backward(at::Tensor output, const at::Tensor& input, Backward backward) {
  if (!at::GradMode::is_enabled()) return output;
  // A new handle, because `backward` may hold `output`, and the node must not own what owns it.
  output = output.variable_data();
  autograd::create_gradient_edge(output, make_node(autograd::collect_next_edges(input), std::move(backward)));
  return output;
}

void backpropagate(const at::Tensor& output, const at::Tensor& grad) {
  // An accelerator's nodes would otherwise run on another thread.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  autograd::backward({output}, {grad});
}

}  // namespace diptych::ops
