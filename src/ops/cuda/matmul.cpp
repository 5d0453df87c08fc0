#include "ops/matmul.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>

#include "ops/cuda/common.h"

namespace diptych::ops::cuda {
namespace {

// cuBLAS can keep its fp32 sums of 16-bit factors, so a weight's gradient needs no rounding and no second pass.
void forward(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& start) {
  at::Tensor result = out;
  if (out.scalar_type() != at::kFloat || !is_half(a.scalar_type()) || (start && !start->is_same(out))) {
    plain::matmul(out, a, b, start);
  } else if (start) {
    at::addmm_out(result, out, a, b, at::kFloat);
  } else {
    at::mm_out(result, a, b, at::kFloat);
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(diptych, CUDA, library) { library.impl("matmul", TORCH_FN(forward)); }

}  // namespace diptych::ops::cuda
