#pragma once

#include <functional>
#include <map>
#include <memory>

#include "device/runtime.h"
#include "dist/group.h"
#include "params/parameter.h"

namespace diptych {

using StateDict = std::map<std::string, at::Tensor>;

// All of a model's parameters. They are declared first, then get values from `initialize` or `load`, and for training
// move into flat buffers, so that an optimizer is one pass and any share of the work is a slice.
class ParameterStore {
 public:
  // Each tensor and each rank's slice starts at a multiple of this many values, which suits cache lines and GPU loads.
  static constexpr int64_t kAlignment = 64;

  explicit ParameterStore(const Runtime& runtime) : runtime_(runtime) {}

  const Runtime& runtime() const { return runtime_; }
  Parameter* declare(std::string name, std::vector<int64_t> shape, Init init);

  // State that is loaded and saved with the parameters but not trained, such as BatchNorm's statistics. The tensor that
  // the result points to is on the device once the parameters have values, and is the model's to write to.
  const at::Tensor* declare_buffer(const std::string& name, at::Tensor initial);
  const StateDict& buffers() const { return buffers_; }

  // In the order of PyTorch's `named_parameters`, by which optimizer states are numbered.
  const std::vector<std::unique_ptr<Parameter>>& all() const { return parameters_; }
  std::vector<Parameter*> trained() const;  // Those that are not locked.
  void sort_by(const std::function<int(const std::string& name)>& rank);

  void initialize(int64_t seed);

  // `state`, with what `initialize` would give those parameters whose names start with `prefix`.
  void add_initial(StateDict& state, const std::string& prefix, int64_t seed) const;

  // Takes every parameter from `state`, without copying where it can. Fails unless the names and shapes are exactly
  // the model's, listing all that are not.
  void load(const StateDict& state);

  // Moves those that are not locked into the flat buffers, which are padded to divide evenly among `ranks`.
  void make_trainable(int64_t ranks = 1);
  bool is_trainable() const { return flat_values_.defined(); }
  const at::Tensor& flat_values() const { return flat_values_; }
  const at::Tensor& flat_grads();

  // The values in the type of matrix products; undefined in fp32. Who writes both need not call `values_changed`.
  const at::Tensor& flat_rounded() const { return flat_rounded_; }

  // Where a parameter lies in the flat buffers, with the zeros that align the next one.
  struct Extent {
    int64_t begin, end;
  };
  static Extent extent(const Parameter& parameter);

  // A parameter's part of any buffer that is laid out as the flat ones are.
  static at::Tensor view(const at::Tensor& flat, const Parameter& parameter);

  void clear_grads();
  at::Tensor grad_norm();

  // To be called after writing to the flat values.
  void values_changed();

  // Gives every rank the lead's values, or its buffers.
  void share_values(const Group& group);
  void share_buffers(const Group& group) const;

 private:
  void refresh_matrix(Parameter& parameter) const;

  Runtime runtime_;
  std::vector<std::unique_ptr<Parameter>> parameters_;
  StateDict buffers_;
  at::Tensor flat_values_;
  at::Tensor flat_rounded_;
  at::Tensor flat_grads_;
};

// A place in a store's tree of names.
class Scope {
 public:
  explicit Scope(ParameterStore& store, std::string prefix = "") : store_(store), prefix_(std::move(prefix)) {}

  Scope operator/(const std::string& name) const { return Scope(store_, prefix_ + name + "."); }
  Parameter* declare(const std::string& name, std::vector<int64_t> shape, Init init) const {
    return store_.declare(prefix_ + name, std::move(shape), init);
  }
  const at::Tensor* declare_buffer(const std::string& name, at::Tensor initial) const {
    return store_.declare_buffer(prefix_ + name, std::move(initial));
  }
  const Runtime& runtime() const { return store_.runtime(); }

 private:
  ParameterStore& store_;
  std::string prefix_;
};

}  // namespace diptych
