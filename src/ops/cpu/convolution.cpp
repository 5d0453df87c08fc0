#include "ops/convolution.h"

#include "device/matrix_units.h"
#include "kernels/matmul.h"
#include "kernels/winograd.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

using kernels::Unknown;

bool suits_kernels(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  return are_dense_floats(x, weight) && x.numel() > 0 && weight.size(2) == 3 && stride <= 2 &&
         kernels::suits_winograd(weight.size(0)) && kernels::suits_winograd(weight.size(1));
}

kernels::Images as_images(const at::Tensor& x) { return {row(x), x.size(1), x.size(2), x.size(3)}; }

// How many parts the images and the channels go in. Each part of the images expands the weights again, and each part of
// the channels the images.
struct Split {
  int64_t images, channels;
};

Split split(const at::Tensor& x, int64_t channels) {
  constexpr int64_t kLeastChannels = 128;  // With these, that costs a few percent.
  constexpr int64_t kLeastTiles = 256;
  constexpr int64_t kTasksPerThread = 4;
  const int64_t threads = at::get_num_threads();
  if (threads == 1) return {1, 1};
  const int64_t tiles =
      x.size(0) * ceil_div(x.size(1), kernels::kWinogradTileSide) * ceil_div(x.size(2), kernels::kWinogradTileSide);
  const int64_t across = ceil_div(channels, kLeastChannels);
  const int64_t fewest = ceil_div(threads, across);
  const int64_t down =
      std::min(x.size(0), fewest * std::clamp<int64_t>(tiles / kLeastTiles / fewest, 1, kTasksPerThread));
  return {down, std::min(std::max(across, threads / down), channels / kernels::panel_columns())};
}

void solve(Unknown unknown, const at::Tensor& x, const at::Tensor& y, const at::Tensor& weight, int64_t stride) {
  const int64_t channels = weight.size(unknown == Unknown::kX ? 1 : 0);
  const int64_t width = kernels::panel_columns();
  const Split parts = split(x, channels);
  // Every part of the images but the first adds to a gradient of its own.
  const at::Tensor partial = x.new_zeros({unknown == Unknown::kWeight ? parts.images - 1 : 0, weight.numel()});
  for_each_task(parts.images * parts.channels, [&](int64_t task) {
    const int64_t i = task / parts.channels;
    const int64_t j = task % parts.channels;
    const int64_t first = x.size(0) * i / parts.images;
    kernels::winograd({.unknown = unknown,
                       .images = x.size(0) * (i + 1) / parts.images - first,
                       .stride = stride,
                       .x = as_images(x).from(first),
                       .y = as_images(y).from(first),
                       .weight = unknown == Unknown::kWeight && i > 0 ? row(partial, i - 1) : row(weight),
                       .first = channels / width * j / parts.channels * width,
                       .end = channels / width * (j + 1) / parts.channels * width});
  });
  if (partial.size(0) > 0) weight.add_(partial.sum(0).view(weight.sizes()));
}

// With units for bf16, the plain form runs on them, in oneDNN. Without, it would be many times slower than fp32.
bool is_widened(const at::Tensor& x) { return is_bf16(x) && matrix_units().bf16.empty(); }

at::Tensor fused_convolution(const at::Tensor& x, const at::Tensor& weight, int64_t stride) {
  if (is_widened(x)) return fused_convolution(x.to(at::kFloat), weight.to(at::kFloat), stride).to(at::kBFloat16);
  if (!suits_kernels(x, weight, stride)) return plain::convolution(x, weight, stride);
  at::Tensor y = x.new_empty({x.size(0), ceil_div(x.size(1), stride), ceil_div(x.size(2), stride), weight.size(0)});
  solve(Unknown::kY, x, y, weight, stride);
  return y;
}

at::Tensor fused_convolution_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& weight,
                                      int64_t stride, const at::Tensor& dweight, bool wants_dx) {
  if (is_widened(x)) {
    const at::Tensor dx = fused_convolution_backward(dy.to(at::kFloat), x.to(at::kFloat), weight.to(at::kFloat), stride,
                                                     dweight, wants_dx);
    return wants_dx ? dx.to(at::kBFloat16) : dx;
  }
  if (!suits_kernels(x, weight, stride) || !are_dense_floats(dy, dweight)) {
    return plain::convolution_backward(dy, x, weight, stride, dweight, wants_dx);
  }
  solve(Unknown::kWeight, x, dy, dweight, stride);
  if (!wants_dx) return {};
  at::Tensor dx = x.new_zeros(x.sizes());
  solve(Unknown::kX, dx, dy, weight, stride);
  return dx;
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("convolution", TORCH_FN(fused_convolution));
  library.impl("convolution_backward", TORCH_FN(fused_convolution_backward));
}

}  // namespace diptych::ops::cpu
