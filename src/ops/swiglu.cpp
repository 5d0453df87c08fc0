#include "ops/swiglu.h"

#include <ATen/ops/silu_backward.h>

#include "ops/dispatch.h"

namespace diptych::ops {
namespace {

// They go to the devices as one row, so that no kernel minds their width.
at::Tensor like_gate(const at::Tensor& x, const at::Tensor& gate) {
  TORCH_CHECK(x.sizes() == gate.sizes() && x.scalar_type() == gate.scalar_type(), "swiglu expects ", gate.sizes(),
              " of ", gate.scalar_type(), " like its gate, and got ", x.sizes(), " of ", x.scalar_type());
  return x.contiguous().flatten();
}

}  // namespace

at::Tensor swiglu(const at::Tensor& gate, const at::Tensor& x) {
  return dispatch<plain::swiglu>("diptych::swiglu", like_gate(gate, gate), like_gate(x, gate)).view(x.sizes());
}

std::tuple<at::Tensor, at::Tensor> swiglu_backward(const at::Tensor& dy, const at::Tensor& gate, const at::Tensor& x) {
  const auto [dgate, dx] = dispatch<plain::swiglu_backward>("diptych::swiglu_backward", like_gate(dy, gate),
                                                            like_gate(gate, gate), like_gate(x, gate));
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

TORCH_LIBRARY_FRAGMENT(diptych, library) {
  define<plain::swiglu>(library, "swiglu(Tensor gate, Tensor x) -> Tensor");
  define<plain::swiglu_backward>(library, "swiglu_backward(Tensor dy, Tensor gate, Tensor x) -> (Tensor, Tensor)");
}

}  // namespace diptych::ops
