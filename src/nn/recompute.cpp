#include "nn/recompute.h"

#include <ATen/core/grad_mode.h>
#include <c10/util/ScopeExit.h>

#include <utility>

namespace diptych {
namespace {

// The results of `computed_once` in one pass.
struct Tape {
  std::vector<ops::Tensors> results;
  size_t next = 0;
};
thread_local Tape* current_tape = nullptr;

template <class Forward>
at::Tensor play(Tape& tape, bool with_gradients, const Forward& forward) {
  const at::AutoGradMode mode(with_gradients);
  const auto restore = c10::make_scope_exit([outer = std::exchange(current_tape, &tape)] { current_tape = outer; });
  tape.next = 0;
  return forward();
}

}  // namespace

ops::Tensors computed_once(const std::function<ops::Tensors()>& compute) {
  if (current_tape == nullptr) return compute();
  if (current_tape->next == current_tape->results.size()) current_tape->results.push_back(compute());
  return current_tape->results[current_tape->next++];
}

at::Tensor recompute(const Module& module, const ops::Tensors& inputs,
                     std::function<at::Tensor(const ops::Tensors&)> forward) {
  ops::Tensors used = inputs;
  for (const Parameter* parameter : module.parameters()) used.push_back(parameter->leaf());
  Tape tape;
  const at::Tensor y = play(tape, /*with_gradients=*/false, [&] { return forward(inputs); });
  return ops::with_backward(y, used, [inputs, forward = std::move(forward), tape](const at::Tensor& dy) mutable {
    ops::Tensors starts = inputs, grads(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined() && inputs[i].requires_grad())
        starts[i] = ops::leaf(inputs[i], [&grads, i](const at::Tensor& grad) { grads[i] = grad; });
    }
    ops::backpropagate(play(tape, /*with_gradients=*/true, [&] { return forward(starts); }), dy);
    return grads;
  });
}

}  // namespace diptych
