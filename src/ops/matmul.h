#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// out = a * b + start, where `start` is undefined, a row to add to every row, or `out` itself. The type of `out`
// may be wider than that of `a`. So may that of `b` on a CPU, which then rounds it first.
void matmul_into(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start = {});

// a * b + bias
at::Tensor matmul(const at::Tensor& a, const at::Tensor& b, const at::Tensor& bias = {});

namespace plain {

void matmul(const at::Tensor& out, const at::Tensor& a, const at::Tensor& b, const std::optional<at::Tensor>& start);

}  // namespace plain
}  // namespace diptych::ops
