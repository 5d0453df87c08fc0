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

TORCH_LIBRARY_FRAGMENT(diptych, library) {
  define<plain::add_rows>(library, "add_rows(Tensor(a!) table, Tensor places, Tensor rows) -> ()");
  define<plain::largest_magnitude>(library, "largest_magnitude(Tensor values) -> Tensor");
}

}  // namespace diptych::ops
