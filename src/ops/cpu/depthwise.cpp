#include "ops/depthwise.h"

#include "kernels/depthwise.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

kernels::DepthwiseShape shape_of(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  return {x.size(1), x.size(2), weight.size(0), weight.size(2), stride, weight.size(0) / x.size(3)};
}

bool has_kernel(const kernels::DepthwiseShape& shape) {
  return shape.side <= kernels::kLargestDepthwiseSide && shape.stride <= 2 && shape.multiplier <= 2;
}

// A weight that is stored in this order already is not copied.
at::Tensor taps_of(const at::Tensor& weight) { return weight.flatten(1).t().contiguous(); }

// Calls `work(image, first_channel)` on all threads.
template <class Work>
void for_each_group(int64_t images, int64_t outputs, const Work& work) {
  const int64_t groups = ceil_div(outputs, kernels::kDepthwiseGroup);
  for_each_task(images * groups, [&](int64_t task) { work(task / groups, task % groups * kernels::kDepthwiseGroup); });
}

at::Tensor fused_depthwise(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                           int64_t stride) {
  const kernels::DepthwiseShape shape = shape_of(x, weight, stride);
  const at::Tensor taps = taps_of(weight);
  if (!are_dense_floats(x, taps, bias) || !has_kernel(shape)) return plain::depthwise(x, weight, bias, stride);
  at::Tensor y = x.new_empty({x.size(0), ceil_div(shape.height, stride), ceil_div(shape.width, stride), shape.outputs});
  for_each_group(x.size(0), shape.outputs, [&](int64_t image, int64_t first) {
    kernels::depthwise(shape, first, row(x, image), row(taps), row(bias), row(y, image));
  });
  return y;
}

// Each image has sums of its own, so the rounding does not depend on the threads.
DepthwiseGradients fused_depthwise_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                                            int64_t stride, bool wants_dx) {
  const kernels::DepthwiseShape shape = shape_of(x, weight, stride);
  const at::Tensor taps = taps_of(weight);
  if (!are_dense_floats(dy, x, taps) || !has_kernel(shape))
    return plain::depthwise_backward(dy, x, weight, stride, wants_dx);
  const at::Tensor partial = x.new_empty({x.size(0), taps.size(0) + 1, shape.outputs});
  at::Tensor dx = wants_dx ? x.new_empty({x.size(0), shape.height, shape.width, shape.outputs}) : at::Tensor();
  for_each_group(x.size(0), shape.outputs, [&](int64_t image, int64_t first) {
    kernels::depthwise_backward(shape, first, row(dy, image), row(x, image), row(taps),
                                {row(partial, image), row(dx, image)});
  });
  if (wants_dx && shape.multiplier == 2) dx = dx.slice(3, 0, {}, 2).add(dx.slice(3, 1, {}, 2));
  const at::Tensor sums = partial.sum(0);
  return {dx, sums.slice(0, 0, -1).t().reshape(weight.sizes()), sums[-1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("depthwise", TORCH_FN(fused_depthwise));
  library.impl("depthwise_backward", TORCH_FN(fused_depthwise_backward));
}

}  // namespace diptych::ops::cpu
