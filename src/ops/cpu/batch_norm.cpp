#include "ops/batch_norm.h"

#include <cmath>

#include "kernels/batch_norm.h"
#include "ops/cpu/common.h"

namespace diptych::ops::cpu {
namespace {

// The rows of a matrix in nearly equal parts. They do not depend on the threads, so neither does the rounding.
class Chunks {
 public:
  explicit Chunks(const at::Tensor& x) : rows_(x.size(0)), count_(ceil_div(rows_, kMostRows)) {}

  int64_t count() const { return count_; }
  int64_t first(int64_t chunk) const { return rows_ * chunk / count_; }
  int64_t rows(int64_t chunk) const { return first(chunk + 1) - first(chunk); }

  // Calls `work(chunk, first_row, rows)` on the threads.
  template <class Work>
  void for_each(const Work& work) const {
    for_each_task(count_, [&](int64_t chunk) { work(chunk, first(chunk), rows(chunk)); });
  }

 private:
  static constexpr int64_t kMostRows = 128;  // Few enough to sum in fp32, and enough to make the partial sums cheap.
  int64_t rows_, count_;
};

std::vector<float> inverse_deviations(const at::Tensor& variance, double eps) {
  std::vector<float> values(row(variance), row(variance) + variance.size(0));
  for (float& value : values) value = 1 / std::sqrt(value + static_cast<float>(eps));
  return values;
}

std::vector<float> times(std::vector<float> values, const float* factors) {
  for (size_t i = 0; i < values.size(); ++i) values[i] *= factors[i];
  return values;
}

std::tuple<at::Tensor, at::Tensor> moments(const at::Tensor& x) {
  if (!is_dense(x)) return plain::channel_moments(x);
  const int64_t width = x.size(1);
  const Chunks chunks(x);
  const at::Tensor partial = x.new_empty({chunks.count(), 3, width}, at::kFloat);
  chunks.for_each([&](int64_t chunk, int64_t first, int64_t rows) {
    float* sums = row(partial, chunk) + width;
    std::fill_n(sums, 2 * width, 0.0F);
    kernels::column_spread({rows, width, input_from(x, first), row(partial, chunk), sums, sums + width});
  });

  // From the distances to a chunk's first row to those to the first row of all.
  std::vector<double> distances(width), squares(width);
  const float* origin = row(partial);
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    const float* part = row(partial, chunk);
    const auto rows = static_cast<double>(chunks.rows(chunk));
#pragma omp simd
    for (int64_t c = 0; c < width; ++c) {
      const double shift = static_cast<double>(part[c]) - origin[c];
      distances[c] += part[width + c] + rows * shift;
      squares[c] += part[2 * width + c] + shift * (2.0 * part[width + c] + rows * shift);
    }
  }
  const at::Tensor mean = partial.new_empty(width), variance = partial.new_empty(width);
  float *const means = row(mean), *const variances = row(variance);
  const double share = 1 / static_cast<double>(x.size(0));
  for (int64_t c = 0; c < width; ++c) {
    const double distance = distances[c] * share;
    means[c] = static_cast<float>(origin[c] + distance);
    variances[c] = static_cast<float>(squares[c] * share - distance * distance);
  }
  return {mean, variance};
}

at::Tensor fused_batch_norm(const at::Tensor& x, const at::Tensor& mean, const at::Tensor& variance,
                            const at::Tensor& gamma, const at::Tensor& beta, double eps,
                            const std::optional<at::Tensor>& row_scales, const std::optional<at::Tensor>& shortcut,
                            bool relu) {
  if (!are_dense_alike(x, shortcut) || !are_dense_floats(mean, variance, gamma, beta, row_scales)) {
    return plain::batch_norm(x, mean, variance, gamma, beta, eps, row_scales, shortcut, relu);
  }
  const std::vector<float> gain = times(inverse_deviations(variance, eps), row(gamma));
  at::Tensor y = x.new_empty(x.sizes());
  Chunks(x).for_each([&](int64_t /*chunk*/, int64_t first, int64_t rows) {
    kernels::batch_norm({.rows = rows,
                         .width = x.size(1),
                         .relu = relu,
                         .x = input_from(x, first),
                         .mean = row(mean),
                         .gain = gain.data(),
                         .beta = row(beta),
                         .row_scales = row(row_scales, first),
                         .shortcut = input_from(or_undefined(shortcut), first),
                         .y = output_from(y, first)});
  });
  return y;
}

at::Tensor backward_sums(const at::Tensor& dy, const std::optional<at::Tensor>& y, const at::Tensor& x,
                         const at::Tensor& mean, const at::Tensor& variance, double eps,
                         const std::optional<at::Tensor>& row_scales) {
  if (!are_dense_alike(x, dy, y) || !are_dense_floats(mean, variance, row_scales)) {
    return plain::batch_norm_sums(dy, y, x, mean, variance, eps, row_scales);
  }
  const int64_t width = x.size(1);
  const Chunks chunks(x);
  const at::Tensor partial = x.new_empty({chunks.count(), 2, width}, at::kFloat);
  chunks.for_each([&](int64_t chunk, int64_t first, int64_t rows) {
    std::fill_n(row(partial, chunk), 2 * width, 0.0F);
    kernels::batch_norm_sums({.rows = rows,
                              .width = width,
                              .dy = output_from(dy, first),
                              .y = input_from(or_undefined(y), first),
                              .x = input_from(x, first),
                              .mean = row(mean),
                              .row_scales = row(row_scales, first),
                              .sums = row(partial, chunk) + width,
                              .products = row(partial, chunk)});
  });
  at::Tensor sums = partial.sum(0);
  std::ranges::copy(times(inverse_deviations(variance, eps), row(sums)), row(sums));
  return sums;
}

void fused_batch_norm_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& mean,
                               const at::Tensor& variance, const at::Tensor& gamma, double eps,
                               const std::optional<at::Tensor>& row_scales, const at::Tensor& sums, int64_t count) {
  if (!are_dense_alike(x, dy) || !are_dense_floats(mean, variance, gamma, row_scales, sums)) {
    plain::batch_norm_backward(dy, x, mean, variance, gamma, eps, row_scales, sums, count);
    return;
  }
  const at::Tensor averages = sums.div(-count);
  const std::vector<float> rstd = inverse_deviations(variance, eps);
  const std::vector<float> gain = times(rstd, row(gamma));
  const std::vector<float> slope = times(times(gain, row(averages, 0)), rstd.data());
  const std::vector<float> offset = times(gain, row(averages, 1));
  Chunks(x).for_each([&](int64_t /*chunk*/, int64_t first, int64_t rows) {
    kernels::batch_norm_backward({.rows = rows,
                                  .width = x.size(1),
                                  .dy = input_from(dy, first),
                                  .row_scales = row(row_scales, first),
                                  .mean = row(mean),
                                  .gain = gain.data(),
                                  .slope = slope.data(),
                                  .offset = offset.data(),
                                  .x = output_from(x, first)});
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) {
  library.impl("channel_moments", TORCH_FN(moments));
  library.impl("batch_norm", TORCH_FN(fused_batch_norm));
  library.impl("batch_norm_sums", TORCH_FN(backward_sums));
  library.impl("batch_norm_backward", TORCH_FN(fused_batch_norm_backward));
}

}  // namespace diptych::ops::cpu
