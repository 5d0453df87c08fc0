#include "ops/swiglu.h"

#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

at::Tensor fused_swiglu(const at::Tensor& gate, const at::Tensor& x) {
  if (!are_dense_alike(gate, x)) return plain::swiglu(gate, x);
  at::Tensor y = x.new_empty(x.sizes());
  at::parallel_for(0, x.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    kernels::swiglu({end - first, input_from(gate, 0, first), input_from(x, 0, first), output_from(y, 0, first)});
  });
  return y;
}

std::tuple<at::Tensor, at::Tensor> fused_swiglu_backward(const at::Tensor& dy, const at::Tensor& gate,
                                                         const at::Tensor& x) {
  if (!are_dense_alike(gate, x, dy)) return plain::swiglu_backward(dy, gate, x);
  const at::Tensor dgate = x.new_empty(x.sizes()), dx = x.new_empty(x.sizes());
  at::parallel_for(0, x.numel(), kValuesPerThread, [&](int64_t first, int64_t end) {
    kernels::swiglu_backward({end - first, input_from(dy, 0, first), input_from(gate, 0, first),
                              input_from(x, 0, first), output_from(dgate, 0, first), output_from(dx, 0, first)});
  });
  return {dgate, dx};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("swiglu", TORCH_FN(fused_swiglu));
  library.impl("swiglu_backward", TORCH_FN(fused_swiglu_backward));
}

}  // namespace diptych::ops::cpu
