#pragma once

#include <map>

#include "dist/group.h"
#include "nn/module.h"

namespace diptych {

using StateDict = std::map<std::string, at::Tensor>;

// The memory of a model's parameters. They get values from `initialize` or `load`, and for training move into flat
// buffers, so that an optimizer is one pass and any share of the work is a slice.
class ParameterStore {
 public:
  // Each tensor and each rank's slice starts at a multiple of this many values, which suits cache lines and GPU loads.
  static constexpr int64_t kAlignment = 64;

  explicit ParameterStore(Module& model) : model_(model) {}

  const Runtime& runtime() const { return model_.runtime(); }
  std::vector<Parameter*> all() const { return model_.parameters(); }
  const std::vector<Parameter*>& trained() const { return trained_; }  // In the same order.
  StateDict buffers() const;
  StateDict state() const;  // The buffers, and the parameters' values.

  void initialize(int64_t seed);

  // `state`, with what `initialize` would give those parameters whose names start with `prefix`.
  void add_initial(StateDict& state, const std::string& prefix, int64_t seed) const;

  // Takes every parameter from `state`, without copying where it can. Fails unless the names and shapes are exactly
  // the model's, listing all that are not.
  void load(const StateDict& state);

  // Moves those that require gradients into the flat buffers, which are padded to divide evenly among `ranks`.
  void make_trainable(int64_t ranks = 1);
  bool is_trainable() const { return flat_values_.defined(); }
  const at::Tensor& flat_values() const { return flat_values_; }
  const at::Tensor& flat_grads();

  // The values in the type of matrix products; undefined in fp32. Who writes both need not call `values_changed`.
  const at::Tensor& flat_rounded() const { return flat_rounded_; }

  // Where a trained parameter lies in the flat buffers, with the zeros that align the next one.
  struct Extent {
    int64_t begin, end;
  };
  static Extent extent(const Parameter& parameter);

  // A trained parameter's part of any buffer that is laid out as the flat ones are.
  static at::Tensor view(const at::Tensor& flat, const Parameter& parameter);

  void clear_grads();
  at::Tensor grad_norm();

  // To be called after writing to the flat values.
  void values_changed();

  // Gives every rank the values, or the buffers, of rank 0.
  void broadcast_values(const Group& group);
  void broadcast_buffers(const Group& group) const;

 private:
  std::vector<Parameter*> in_flat_order() const;
  void assign(const std::function<at::Tensor(const Parameter&)>& value_of);
  void refresh(Parameter& parameter) const;

  Module& model_;
  std::vector<Parameter*> trained_;
  at::Tensor flat_values_;
  at::Tensor flat_rounded_;
  at::Tensor flat_grads_;
};

}  // namespace diptych
