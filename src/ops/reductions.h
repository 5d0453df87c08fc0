#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// Adds row i of `rows` to row `places[i]` of `table`, in place, and returns that. A place may be named many times.
at::Tensor add_rows(at::Tensor table, const at::Tensor& places, const at::Tensor& rows);

// A scalar, which is finite only if every value is. It takes one pass, and makes no tensor of results.
at::Tensor largest_magnitude(const at::Tensor& values);

namespace plain {
void add_rows(const at::Tensor& table, const at::Tensor& places, const at::Tensor& rows);
at::Tensor largest_magnitude(const at::Tensor& values);
}  // namespace plain

}  // namespace diptych::ops
