#pragma once

#include <array>
#include <span>

#include "formats/value.h"
#include "nn/store.h"
#include "optim/moments.h"
#include "optim/rule.h"

namespace diptych {

// An UpdateRule over a trainable store, with open_clip's two groups: gains and biases, which do not decay and which
// LAMB leaves to Adam, and the rest. Each parameter multiplies the rate by its own `lr_scale`.
class Optimizer {
 public:
  // It keeps the moments of what this rank keeps of the store.
  Optimizer(ParameterStore& store, const UpdateRule& options);

  // The gradients are multiplied by `grad_scale`, a scalar on the device. Unless that is finite, no step is taken.
  // LAMB overwrites the gradients.
  void step(double lr, const at::Tensor& grad_scale);

  // The rate of the last step, or the peak before the first.
  double lr() const { return groups_[1].options.lr; }

  int64_t moments() const { return std::ssize(moment_names()); }  // For each weight.

  // What `state_dict()` gives in PyTorch. Unless it is a `snapshot`, the tensors may view the live state; a snapshot
  // lasts until the next.
  Value state(bool snapshot);

  // As in PyTorch, the settings come from `state` too. Warns where they differ from those it was made with, and
  // fails if the method does.
  void restore(const Value& state);

 private:
  struct Stretch : Extent {  // Neighbouring parameters, joined.
    double lr_scale;
  };
  struct ParameterGroup {
    UpdateRule options;
    std::vector<Parameter*> parameters;
    std::vector<Stretch> stretches;  // Without those that Muon takes.
  };
  bool takes_muon(const Parameter& parameter) const;
  void step_with_muon(const Parameter& parameter, const UpdateRule& rule, const Moments::Tensors& flats,
                      const at::Tensor& grad_scale);
  Value::Dict state_of(const Parameter& parameter, const Moments::Tensors& moments) const;
  std::vector<const char*> moment_names() const;
  std::vector<const char*> moment_names(const Parameter& parameter) const;
  bool counts_steps_by_tensor() const;
  std::span<const ParameterGroup> saved_groups() const;
  Moments make_moments() const;
  void update(const ParameterGroup& group, const Moments::Tensors& flats, const at::Tensor& grad_scale);
  void follow_directions(const Moments::Tensors& flats, const at::Tensor& grad_scale);
  void restore_settings(const std::vector<Value>& saved);
  void restore_moments(const Parameter& parameter, const Value& saved);

  ParameterStore& store_;
  std::array<ParameterGroup, 2> groups_;
  Moments moments_;
  std::array<at::Tensor, 2> snapshots_;  // Kept, since new ones would fall into the holes of the heap and grow it.
  at::Tensor steps_;                     // Those that were taken, which only the device knows at once.
};

}  // namespace diptych
