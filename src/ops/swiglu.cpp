#include "ops/swiglu.h"

#include <ATen/ops/silu_backward.h>

#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

const Operator<plain::swiglu> swiglu_op("swiglu");
const Operator<plain::swiglu_backward> swiglu_backward_op("swiglu_backward");

// They go to the devices as one row, so that no kernel minds their width.
at::Tensor like_gate(const at::Tensor& x, const at::Tensor& gate) {
  TORCH_CHECK(x.sizes() == gate.sizes() && x.scalar_type() == gate.scalar_type(), "swiglu expects ", gate.sizes(),
              " of ", gate.scalar_type(), " like its gate, and got ", x.sizes(), " of ", x.scalar_type());
  return x.contiguous().flatten();
}

}  // namespace

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& x) {
  return swiglu_op(like_gate(gate, gate), like_gate(x, gate)).view(x.sizes());
}

std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& dy, const at::Tensor& gate, const at::Tensor& x) {
  const auto [dgate, dx] = swiglu_backward_op(like_gate(dy, gate), like_gate(gate, gate), like_gate(x, gate));
  return {dgate.view(x.sizes()), dx.view(x.sizes())};
}

at::Tensor plain::swiglu(const at::Tensor& gate, const at::Tensor& x) {
  const at::Tensor z = widened(gate);
  return z.sigmoid().mul_(z).mul_(x).to(x.scalar_type());
}

std::tuple<at::Tensor, at::Tensor> plain::swiglu_backward(const at::Tensor& dy, const at::Tensor& gate,
                                                          const at::Tensor& x) {
  return {at::silu_backward(widened(dy).mul(x), widened(gate)).to(x.scalar_type()), plain::swiglu(gate, dy)};
}

}  // namespace diptych::ops
