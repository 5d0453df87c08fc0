#include "ops/bias_gelu.h"

#include "ops/dispatch.h"
#include "ops/npu/vendor.h"

// These are exact by default, unlike the vendor's aten::gelu. The other forms of GELU stay plain.
namespace diptych::ops::npu {
namespace {

const VendorOperator vendor_bias_gelu_forward("npu::npu_gelu");
const VendorOperator vendor_bias_gelu_backward("npu::npu_gelu_backward");

at::Tensor fused_bias_gelu(const at::Tensor& x, const at::Tensor& bias, int64_t form) {
  if (static_cast<Gelu>(form) != Gelu::kExact) return plain::bias_gelu(x, bias, form);
  return vendor_bias_gelu_forward({{"self", widened(x).add(bias)}})[0].toTensor().to(x.scalar_type());
}

std::tuple<at::Tensor, at::Tensor> fused_bias_gelu_backward(const at::Tensor& dy, const at::Tensor& x,
                                                            const at::Tensor& bias, int64_t form) {
  if (static_cast<Gelu>(form) != Gelu::kExact) return plain::bias_gelu_backward(dy, x, bias, form);
  const at::Tensor dz =
      vendor_bias_gelu_backward({{"grad_output", widened(dy)}, {"self", widened(x).add(bias)}})[0].toTensor();
  return {dz.to(x.scalar_type()), dz.sum(0)};
}

}  // namespace

void register_bias_gelu(torch::Library& library) {
  if (!vendor_bias_gelu_forward.is_present() || !vendor_bias_gelu_backward.is_present()) return;
  library.impl("bias_gelu", TORCH_FN(fused_bias_gelu));
  library.impl("bias_gelu_backward", TORCH_FN(fused_bias_gelu_backward));
}

}  // namespace diptych::ops::npu
