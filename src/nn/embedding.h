#pragma once

#include <span>

#include "nn/module.h"

namespace diptych {

// The rows `rows` of `table`. Autograd would build a gradient as large as the table; this adds to those rows in place.
at::Tensor look_up(Parameter& table, const at::Tensor& rows);

// The rows `rows` of `x`, or all of `x` if `rows` is undefined. A row may be named many times.
at::Tensor pick_rows(const at::Tensor& x, const at::Tensor& rows);

// As `Parameter::tracked`, for a small table of a block, which ranks may divide. Autograd keeps this copy.
at::Tensor tracked_copy(Parameter& table);

// Sequence i is the rows [offsets[i], offsets[i + 1]) of `x`. This gives [sequences, longest, width], where each is
// filled up with copies of its last row.
at::Tensor padded_sequences(const at::Tensor& x, std::span<const int64_t> offsets);

class Embedding : public Layer<at::Tensor(const at::Tensor& ids)> {
 public:
  Embedding(const Scope& scope, int64_t count, int64_t width, Init init)
      : Layer(scope), table_(declare("weight", {count, width}, init)) {}

  bool is_block() const override { return true; }
  Parameter& table() const { return table_; }

 private:
  at::Tensor forward(const at::Tensor& ids) const override { return look_up(table_, ids); }

  Parameter& table_;
};

}  // namespace diptych
