#pragma once

#include <ATen/core/Tensor.h>

namespace diptych::ops {

// Adds row i of `rows` to row `places[i]` of `table`, in place, and returns that. A place may be named many times.
at::Tensor add_rows(at::Tensor table, const at::Tensor& places, const at::Tensor& rows);

// A scalar, which is finite only if every value is. It takes one pass, and makes no tensor of results.
at::Tensor largest_magnitude(const at::Tensor& values);

// The root of the sum of squares of fp32 values, whose number is a multiple of kNormStep. One pass, as above.
constexpr int64_t kNormStep = 64;
at::Tensor norm(const at::Tensor& values);

struct SummedRows {
  at::Tensor rows;  // x in the type that was asked for.
  at::Tensor sums;  // Of their columns, in fp32.
};

// What a layer's backward pass needs of its output's gradient: the factor of two products, and the gradient of its
// bias.
SummedRows cast_and_sum(const at::Tensor& x, at::ScalarType type);

namespace plain {
at::Tensor norm(const at::Tensor& values);

// The rows are undefined if x has that type, since an operator may not return its argument.
std::tuple<at::Tensor, at::Tensor> cast_and_sum(const at::Tensor& x, at::ScalarType type);
void add_rows(const at::Tensor& table, const at::Tensor& places, const at::Tensor& rows);
at::Tensor largest_magnitude(const at::Tensor& values);
}  // namespace plain

}  // namespace diptych::ops
