#include "ops/rope.h"

#include <ATen/ops/stack.h>

#include "ops/dispatch.h"

namespace diptych::ops {

const Operator<plain::rope> rope_op("rope");

at::Tensor rope(const at::Tensor& x, const at::Tensor& angles, bool inverse) {
  TORCH_CHECK(
      x.dim() == 2 && angles.dim() == 2 && angles.numel() > 0 && angles.size(1) % 2 == 0 &&
          x.size(0) % angles.size(0) == 0 && x.size(1) % angles.size(1) == 0,
      "rope expects [sequences * places, heads * head_width] and [places, head_width] with an even width, and got ",
      x.sizes(), " and ", angles.sizes());
  return rope_op(x.contiguous(), angles, inverse);
}

at::Tensor plain::rope(const at::Tensor& x, const at::Tensor& angles, bool inverse) {
  const int64_t places = angles.size(0), pairs = angles.size(1) / 2;
  const std::vector<at::Tensor> values = widened(x).view({-1, places, x.size(1) / (2 * pairs), pairs, 2}).unbind(4);
  const std::vector<at::Tensor> turn = angles.view({places, 1, pairs, 2}).unbind(3);
  const at::Tensor& cosine = turn[0];
  const at::Tensor sine = inverse ? turn[1].neg() : turn[1];
  return at::stack({values[0].mul(cosine).sub_(values[1].mul(sine)), values[1].mul(cosine).add_(values[0].mul(sine))},
                   4)
      .view(x.sizes())
      .to(x.scalar_type());
}

}  // namespace diptych::ops
