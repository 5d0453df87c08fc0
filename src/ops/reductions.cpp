#include "ops/reductions.h"

#include "ops/dispatch.h"

namespace diptych::ops {

const Operator<plain::norm> norm_op("norm");
const Operator<plain::cast_and_sum> cast_and_sum_op("cast_and_sum");
const Operator<plain::add_rows> add_rows_op("add_rows");
const Operator<plain::largest_magnitude> largest_magnitude_op("largest_magnitude");

at::Tensor add_rows(at::Tensor table, const at::Tensor& places, const at::Tensor& rows) {
  add_rows_op(table, places, rows);
  return table;
}

void plain::add_rows(const at::Tensor& table, const at::Tensor& places, const at::Tensor& rows) {
  table.index_add_(0, places, rows);
}

at::Tensor largest_magnitude(const at::Tensor& values) { return largest_magnitude_op(values); }

at::Tensor plain::largest_magnitude(const at::Tensor& values) {
  const auto [least, most] = values.aminmax();  // Both are NaN if any value is.
  return most.maximum(least.neg());
}

at::Tensor norm(const at::Tensor& values) { return norm_op(values); }

// In two stages, because one fp32 sum over 10^8 values loses digits.
at::Tensor plain::norm(const at::Tensor& values) {
  return values.view({-1, kNormStep}).norm(2, 1).square().sum().sqrt();
}

SummedRows cast_and_sum(const at::Tensor& x, at::ScalarType type) {
  TORCH_CHECK(x.dim() == 2, "cast_and_sum expects [rows, width], and got ", x.sizes());
  auto [rows, sums] = cast_and_sum_op(x, type);
  return {rows.defined() ? rows : x, sums};
}

std::tuple<at::Tensor, at::Tensor> plain::cast_and_sum(const at::Tensor& x, at::ScalarType type) {
  const at::Tensor rows = x.to(type);
  return {rows.is_same(x) ? at::Tensor() : rows, rows.sum(0, /*keepdim=*/false, c10::promoteTypes(type, at::kFloat))};
}

}  // namespace diptych::ops
