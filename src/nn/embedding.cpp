#include "nn/embedding.h"

#include "device/transfer.h"
#include "ops/autograd.h"
#include "ops/reductions.h"

namespace diptych {

at::Tensor look_up(Parameter& table, const at::Tensor& rows) {
  const std::array<int64_t, 2> shape{-1, table.shape().back()};
  return ops::with_backward(table.value().view(shape).index_select(0, rows), table.leaf(),
                            [&table, rows, shape](const at::Tensor& grad) {
                              ops::add_rows(table.grad().sum().view(shape), rows, grad);
                              return ops::Tensors();
                            });
}

at::Tensor pick_rows(const at::Tensor& x, const at::Tensor& rows) {
  if (!rows.defined()) return x;
  return ops::with_backward(x.detach().index_select(0, rows), x, [rows, count = x.size(0)](const at::Tensor& grad) {
    return ops::Tensors{ops::add_rows(grad.new_zeros({count, grad.size(1)}), rows, grad.contiguous())};
  });
}

at::Tensor tracked_copy(Parameter& table) {
  return ops::with_backward(table.value().clone(), table.leaf(), [&table](const at::Tensor& grad) {
    table.grad().add(grad);
    return ops::Tensors();
  });
}

at::Tensor padded_sequences(const at::Tensor& x, std::span<const int64_t> offsets) {
  int64_t longest = 0;
  for (size_t i = 1; i < offsets.size(); ++i) longest = std::max(longest, offsets[i] - offsets[i - 1]);
  std::vector<int64_t> rows;
  for (size_t i = 1; i < offsets.size(); ++i) {
    for (int64_t place = 0; place < longest; ++place) rows.push_back(std::min(offsets[i - 1] + place, offsets[i] - 1));
  }
  return pick_rows(x, to_device(rows, x.device())).view({-1, longest, x.size(1)});
}

}  // namespace diptych
