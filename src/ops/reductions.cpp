#include "ops/reductions.h"

#include "ops/dispatch.h"

namespace diptych::ops {

at::Tensor add_rows(at::Tensor table, const at::Tensor& places, const at::Tensor& rows) {
  dispatch<plain::add_rows>("diptych::add_rows", table, places, rows);
  return table;
}

void plain::add_rows(const at::Tensor& table, const at::Tensor& places, const at::Tensor& rows) {
  table.index_add_(0, places, rows);
}

at::Tensor largest_magnitude(const at::Tensor& values) {
  return dispatch<plain::largest_magnitude>("diptych::largest_magnitude", values);
}

at::Tensor plain::largest_magnitude(const at::Tensor& values) {
  const auto [least, most] = values.aminmax();  // Both are NaN if any value is.
  return most.maximum(least.neg());
}

at::Tensor norm(const at::Tensor& values) { return dispatch<plain::norm>("diptych::norm", values); }

// In two stages, because one fp32 sum over 10^8 values loses digits.
at::Tensor plain::norm(const at::Tensor& values) {
  return values.view({-1, kNormStep}).norm(2, 1).square().sum().sqrt();
}

SummedRows cast_and_sum(const at::Tensor& x, at::ScalarType type) {
  TORCH_CHECK(x.dim() == 2, "cast_and_sum expects [rows, width], and got ", x.sizes());
  auto [rows, sums] = dispatch<plain::cast_and_sum>("diptych::cast_and_sum", x, type);
  return {rows.defined() ? rows : x, sums};
}

std::tuple<at::Tensor, at::Tensor> plain::cast_and_sum(const at::Tensor& x, at::ScalarType type) {
  const at::Tensor rows = x.to(type);
  return {rows.is_same(x) ? at::Tensor() : rows, rows.sum(0, /*keepdim=*/false, c10::promoteTypes(type, at::kFloat))};
}

TORCH_LIBRARY_FRAGMENT(diptych, library) {
  define<plain::norm>(library, "norm(Tensor values) -> Tensor");
  define<plain::cast_and_sum>(library, "cast_and_sum(Tensor x, ScalarType type) -> (Tensor, Tensor)");
  define<plain::add_rows>(library, "add_rows(Tensor(a!) table, Tensor places, Tensor rows) -> ()");
  define<plain::largest_magnitude>(library, "largest_magnitude(Tensor values) -> Tensor");
}

}  // namespace diptych::ops
