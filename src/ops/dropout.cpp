#include "ops/dropout.h"

#include <ATen/ops/arange.h>

#include "kernels/dropout.h"
#include "ops/dispatch.h"

namespace diptych::ops {

const Operator<plain::dropout> dropout_op("dropout");

at::Tensor dropout(const at::Tensor& x, const Mask& mask) {
  if (mask.rate == 0) return x;
  TORCH_CHECK(mask.rate > 0 && mask.rate < 1, "dropout expects a rate from 0 to below 1, and got ", mask.rate);
  const at::Tensor samples = x.contiguous().view({mask.keys.size(0), -1});
  const auto threshold = static_cast<int64_t>(mask.rate * 0x1p32);
  return dropout_op(samples, mask.keys.contiguous(), int64_t{mask.salt}, threshold, 1 / (1 - mask.rate))
      .view(x.sizes());
}

at::Tensor plain::dropout(const at::Tensor& x, const at::Tensor& keys, int64_t salt, int64_t threshold, double scale) {
  constexpr int64_t kWord = UINT32_MAX;  // Ascend has `>>`, and runs bitwise_right_shift on the CPU.
  const at::Tensor hash = at::arange(x.size(1), keys.options()).add(keys.unsqueeze(1)).bitwise_and_(kWord);
  hash.bitwise_xor_(salt);
  hash.bitwise_xor_(hash.__rshift__(16)).mul_(int64_t{kernels::kDropoutFactor1}).bitwise_and_(kWord);
  hash.bitwise_xor_(hash.__rshift__(15)).mul_(int64_t{kernels::kDropoutFactor2}).bitwise_and_(kWord);
  hash.bitwise_xor_(hash.__rshift__(15));
  return x.mul(scale).masked_fill_(hash.lt(threshold), 0);
}

}  // namespace diptych::ops
