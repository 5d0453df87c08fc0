#pragma once

#include <list>
#include <map>

#include "dist/mesh.h"
#include "formats/host_tensor.h"
#include "nn/flat_parameter.h"

namespace diptych {

using StateDict = std::map<std::string, at::Tensor>;

// Which ranks keep the matrices of each block. All keep the rest, which is a few percent of a model at most.
struct Partition {
  Mesh mesh;
  std::map<const Module*, int64_t> stages;  // A block that is not named is on the first.
  bool slices_trained = false;              // Among the replicas.
  bool slices_frozen = false;
};

// A copy of what training changes in a model, on its device.
struct Snapshot {
  // Moves it that share of the way to other weights. Buffers that count are taken as they are.
  void move_towards(const at::Tensor& other_values, const StateDict& other_buffers, double share);

  at::Tensor values;  // Laid out as the flat buffers are.
  StateDict buffers;
};

// The memory of a model's parameters. They get values from `initialize` or `load`, and for training move into flat
// buffers, so that an optimizer is one pass. Those start with what every rank keeps, and go on with this rank's part of
// what ranks divide.
class ParameterStore {
 public:
  explicit ParameterStore(Module& model) : model_(model) {}

  Module& model() const { return model_; }
  const Runtime& runtime() const { return model_.runtime(); }
  std::vector<Parameter*> all() const { return model_.parameters(); }
  const std::vector<Parameter*>& trained() const { return trained_; }  // In the same order.
  StateDict buffers() const;
  StateDict state() const;  // The buffers, and the parameters' values.

  // With the runtime's `defers_weights`, this and `load` give no parameter its value before `make_trainable`.
  void initialize(int64_t seed);

  // Puts into `state` what `initialize` would give the parameters that are new.
  void add_initial(StateDict& state, const std::function<bool(const Parameter&)>& is_new, int64_t seed) const;

  // Takes every parameter from `state`, without copying where it can. Fails unless the names and shapes are exactly
  // the model's, listing all that are not.
  void load(const StateDict& state);

  // Gives the parameters that `state` names new values, after `load` and before `make_trainable`.
  void replace(const StateDict& state);
  at::Tensor loaded_value(const Parameter& parameter) const {
    return deferred_ ? deferred_(parameter) : parameter.value();
  }

  // Moves those that require gradients into the flat buffers, and gives the ranks the same values. A collective.
  void make_trainable(Partition partition = Partition());
  bool is_trainable() const { return flat_values_.defined(); }
  const at::Tensor& flat_values() const { return flat_values_; }
  const at::Tensor& flat_grads();

  // The values in the type of matrix products; an update writes both. Undefined in fp32. Undefined in bf16 on a CPU
  // too, whose products round a weight while they pack it, unless ranks divide the weights and so send them rounded.
  const at::Tensor& flat_rounded() const { return flat_rounded_; }

  const Mesh& mesh() const { return partition_.mesh; }
  bool is_divided() const { return !divided_.empty(); }
  std::list<FlatParameter>& divided() { return divided_; }
  Extent undivided() const { return undivided_; }

  // For a sum over the model, each rank takes this stretch of a flat buffer, and then calls `add_up`.
  Extent counted() const;
  void add_up(const at::Tensor& sums) const;

  // These take any buffer that is laid out as the flat ones are. The first is for a parameter that is not divided.
  static at::Tensor view(const at::Tensor& flat, const Parameter& parameter);
  void copy_own_part(const at::Tensor& flat, const Parameter& parameter, const at::Tensor& whole) const;

  // A frozen parameter gives its own value. One that is divided has to be fetched, by all ranks together.
  HostTensor to_save(const at::Tensor& flat, const Parameter& parameter) const;

  // Of the model as it is, but for what `state` names. Fails if a shape does not fit.
  Snapshot snapshot(const StateDict& state = {}) const;

  // The model takes those weights, and they take the model's.
  void exchange(Snapshot& weights);

  void clear_grads();
  at::Tensor grad_norm();
  at::Tensor largest(const at::Tensor& flat) const;  // Finite only if every rank's values are.

  // Gives every rank the buffers of rank 0.
  void broadcast_buffers() const;

 private:
  using ValueOf = std::function<at::Tensor(const Parameter&)>;
  void assign(ValueOf value_of);
  void refresh(Parameter& parameter) const;
  void divide();
  std::vector<Parameter*> in_flat_order() const;
  std::pair<int64_t, int64_t> lay_out();
  void take_value(Parameter& parameter, const at::Tensor& value);
  void attach_divided();
  void broadcast_values();
  bool keeps(const FlatParameter& flat) const { return flat.stage() == mesh().stages.rank(); }
  int64_t own_slice(const FlatParameter& flat) const { return mesh().replicas.rank() % flat.slices(); }
  at::Tensor gather(const at::Tensor& flat, const Parameter& parameter) const;

  Module& model_;
  ValueOf deferred_;
  Partition partition_;
  std::vector<Parameter*> trained_;
  std::list<FlatParameter> divided_;
  Extent undivided_;
  at::Tensor flat_values_, flat_rounded_, flat_grads_;
  at::Tensor flat_frozen_;  // This rank's part of the frozen parameters that are divided.
};

}  // namespace diptych
