#include "ops/add_layer_norm.h"

#include "ops/npu/vendor.h"

// Where there is nothing to add, the plain form is one call to the vendor's LayerNorm already.
namespace diptych::ops::npu {
namespace {

const VendorOperator vendor_add_layer_norm_forward("npu::npu_add_layer_norm");
const VendorOperator vendor_add_layer_norm_backward("npu::npu_add_layer_norm_backward");

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> fused_add_layer_norm(const at::Tensor& x,
                                                                                const std::optional<at::Tensor>& branch,
                                                                                const at::Tensor& gamma,
                                                                                const at::Tensor& beta, double eps,
                                                                                at::ScalarType y_type) {
  if (!branch) return plain::add_layer_norm(x, branch, gamma, beta, eps, y_type);
  // y, mean, rstd, and the sum if it is asked for.
  const std::vector<c10::IValue> results = vendor_add_layer_norm_forward({{"x1", x},
                                                                          {"x2", branch->to(x.scalar_type())},
                                                                          {"gamma", gamma},
                                                                          {"beta", beta},
                                                                          {"epsilon", eps},
                                                                          {"additional_output", true}});
  return {results[3].toTensor(), results[0].toTensor().to(y_type), results[1].toTensor().flatten(),
          results[2].toTensor().flatten()};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> fused_add_layer_norm_backward(
    const at::Tensor& dy, const std::optional<at::Tensor>& dsum, const at::Tensor& sum, const at::Tensor& mean,
    const at::Tensor& rstd, const at::Tensor& gamma) {
  if (!dsum) return plain::add_layer_norm_backward(dy, dsum, sum, mean, rstd, gamma);
  // It adds the two inputs up again, and only their sum was kept. It gives dx twice, then dgamma and dbeta.
  const std::vector<c10::IValue> results = vendor_add_layer_norm_backward({{"dy_opt", dy.to(sum.scalar_type())},
                                                                           {"x1", sum},
                                                                           {"x2", sum.new_zeros(sum.sizes())},
                                                                           {"rstd", rstd.unsqueeze(1)},
                                                                           {"mean", mean.unsqueeze(1)},
                                                                           {"gamma", gamma},
                                                                           {"dsum_opt", *dsum}});
  return {results[0].toTensor(), results[2].toTensor(), results[3].toTensor()};
}

}  // namespace

void register_add_layer_norm(torch::Library& library) {
  if (!vendor_add_layer_norm_forward.is_present() || !vendor_add_layer_norm_backward.is_present()) return;
  library.impl("add_layer_norm", TORCH_FN(fused_add_layer_norm));
  library.impl("add_layer_norm_backward", TORCH_FN(fused_add_layer_norm_backward));
}

}  // namespace diptych::ops::npu
