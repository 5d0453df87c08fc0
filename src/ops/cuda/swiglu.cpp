#include "ops/swiglu.h"

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

at::Tensor forward(const at::Tensor& gate, const at::Tensor& x) {
  if (!is_packed(gate) || !is_packed(x)) return plain::swiglu(gate, x);
  at::Tensor y = x.new_empty(x.sizes());
  launch(gpu::swiglu, x, {x.numel(), kernel_type(x.scalar_type()), values(gate), values(x), values(y)});
  return y;
}

std::tuple<at::Tensor, at::Tensor> backward(const at::Tensor& dy, const at::Tensor& gate, const at::Tensor& x) {
  if (!is_packed(dy) || !is_packed(gate) || !is_packed(x)) return plain::swiglu_backward(dy, gate, x);
  const at::Tensor dgate = x.new_empty(x.sizes()), dx = x.new_empty(x.sizes());
  launch(gpu::swiglu_backward, x,
         {x.numel(), kernel_type(x.scalar_type()), values(gate), values(x), values(dx), values(dy), values(dgate)});
  return {dgate, dx};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) {
  library.impl("swiglu", TORCH_FN(forward));
  library.impl("swiglu_backward", TORCH_FN(backward));
}

}  // namespace diptych::ops::cuda
