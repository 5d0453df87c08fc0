#pragma once

#include "nn/module.h"

namespace diptych {

// Each tensor and each rank's slice starts at a multiple of this many values, which suits cache lines and GPU loads.
constexpr int64_t kParameterAlignment = 64;

// Matrices of one block, end to end, which ranks divide: those of one stage each keep an equal slice, or all of it. The
// block can run while the whole is attached.
class FlatParameter {
 public:
  // The `parameters` have one `type_of`, and all or none of them require gradients.
  FlatParameter(Module& block, std::vector<Parameter*> parameters, int64_t stage, int64_t slices);

  // That in which the forward pass takes it.
  static at::ScalarType type_of(const Parameter& parameter);

  Module& block() const { return block_; }
  const std::vector<Parameter*>& parameters() const { return parameters_; }
  at::ScalarType type() const { return type_of(*parameters_[0]); }
  bool is_trained() const { return parameters_[0]->requires_grad; }
  int64_t stage() const { return stage_; }
  int64_t slices() const { return slices_; }
  int64_t size() const { return starts_.back(); }  // With padding.

  // Those of a parameter's values, flattened, that lie in a slice.
  Extent part_in(int64_t slice, const Parameter& parameter) const;

  // Gives each parameter its extent, for a slice that lies at `offset` in a flat buffer.
  Extent place(int64_t slice, int64_t offset);
  Extent extent() const { return {parameters_.front()->extent().begin, parameters_.back()->extent().end}; }

  // `whole` has `type()`; the gradients are fp32. An undefined one detaches.
  void attach_values(const at::Tensor& whole) const;
  void attach_grads(const at::Tensor& whole) const;

  // This rank's slice: as the forward pass takes it, if it is kept so, and of the gradient.
  at::Tensor own_values;
  Gradient own_grad;

 private:
  at::Tensor view(const at::Tensor& whole, size_t index) const;

  Module& block_;
  std::vector<Parameter*> parameters_;
  int64_t stage_, slices_;
  std::vector<int64_t> starts_;  // Of each, and then the end.
};

}  // namespace diptych
