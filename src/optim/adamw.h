#pragma once

#include <array>

#include "formats/value.h"
#include "optim/adamw_options.h"
#include "params/store.h"

namespace diptych {

// AdamW over a trainable store, with open_clip's two groups: gains and biases, which do not decay, and the rest.
class AdamW {
 public:
  AdamW(ParameterStore& store, const AdamWOptions& options);

  // The gradients are multiplied by `grad_scale` on the way.
  void step(double lr, double grad_scale);

  // The rate of the last step, or the peak before the first.
  double lr() const { return groups_[1].options.lr; }

  // What `torch.optim.AdamW.state_dict()` gives. The tensors view the live state.
  Value state() const;

  // As in PyTorch, the settings come from `state` too. Warns where they differ from those it was made with.
  void restore(const Value& state);

 private:
  struct Group {
    AdamWOptions options;
    std::vector<Parameter*> parameters;
    std::vector<ParameterStore::Extent> stretches;  // Neighbouring parameters, joined.
  };
  void restore_moments(const Parameter& parameter, const Value& saved);

  ParameterStore& store_;
  std::array<Group, 2> groups_;
  at::Tensor exp_avg_;
  at::Tensor exp_avg_sq_;
  int64_t steps_ = 0;
};

}  // namespace diptych
