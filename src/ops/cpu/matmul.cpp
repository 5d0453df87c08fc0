#include "ops/matmul.h"

#include "device/matrix_units.h"
#include "ops/cpu/products.h"

namespace diptych::ops::cpu {
namespace {

// Each column of a transposed matrix lies in another page, and all of them in the same few sets of the caches.
at::Tensor strips_of(const at::Tensor& a) {
  constexpr int64_t kDepthPerTask = 16;  // Reads 16 streams, and writes six whole cache lines at a time.
  const int64_t depth = a.size(1);
  at::Tensor strips = a.new_empty({round_up(a.size(0), kernels::kTileRows), depth});
  at::parallel_for(0, depth, grain_for(a.size(0)), [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; k += kDepthPerTask) {
      kernels::pack_strips(as_factor(a), a.size(0), depth, k, std::min(end, k + kDepthPerTask), row(strips));
    }
  });
  return strips;
}

void fused_matmul(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b,
                  const std::optional<at::Tensor>& start) {
  if (are_bf16_factors(a, b) && is_dense(out) && is_dense(start)) {
    multiply_bf16(a, b, adding_into(out, or_undefined(start)));
    return;
  }
  // ATen's BLAS is MKL, which is tuned for Intel's processors and leaves a tenth of AMD's unused.
  if (!is_amd() || !is_factor(a, at::kFloat) || !is_factor(b, at::kFloat) || !are_dense_floats(out, start)) {
    plain::matmul(out, a, b, start);
    return;
  }
  const at::Tensor strips = a.stride(1) == 1 ? at::Tensor() : strips_of(a);
  multiply_on_threads({.rows = a.size(0),
                       .depth = a.size(1),
                       .columns = b.size(1),
                       .a = strips.defined() ? kernels::in_strips(row(strips), a.size(1)) : as_factor(a),
                       .b = as_factor(b),
                       .start = {row(start), start && start->dim() == 2 ? b.size(1) : 0},
                       .c = {row(out), b.size(1)}},
                      [](const ResultBlock& /*block*/) {});
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CPU, library) { library.impl("matmul", TORCH_FN(fused_matmul)); }

}  // namespace diptych::ops::cpu
