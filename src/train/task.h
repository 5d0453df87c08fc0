#pragma once

#include <span>

#include "base/json.h"
#include "data/loader.h"
#include "formats/value.h"
#include "nn/store.h"
#include "report/findings.h"

namespace diptych {

struct StepOutput {
  // Scalars, left on the device until a step is logged.
  std::vector<std::pair<std::string, at::Tensor>> losses;  // The parts, then their sum as "loss".
  at::Tensor accuracy;                                     // Undefined for a task that has none.
  at::Tensor logit_scale;                                  // Undefined for a model that has none.

  const at::Tensor& loss() const { return losses.back().second; }
};

// How a task takes its data.
struct Feeding {
  LoaderOptions loader;
  int64_t batches_at_once = 1;  // Of the micro-batches of a step: one, or all of them.
  int64_t classes = 0;          // If there are any, every label must be below this.
};

// What is being learned. The loop around it is the same for every task.
class Task {
 public:
  virtual ~Task() = default;

  virtual ParameterStore& parameters() = 0;

  // A step is a call of this, then of `forward_backward` until that has had its micro-batches, then of `after_update`.
  // None of them may wait for the device.
  virtual void start_step(int64_t /*step*/) {}

  // Adds up the gradient of `loss_weight` times the loss of every rank's batches together. The last call's result
  // counts.
  virtual StepOutput forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) = 0;
  virtual void after_update() = 0;

  // Undoes whatever a step that was not finished has done to the model.
  virtual void abandon_step() {}

  // Whatever is due after `epoch` epochs.
  virtual bool has_evaluation(int64_t epoch, bool is_last) const = 0;
  virtual Json evaluate(int64_t epoch, bool is_last, report::Findings* findings) = 0;

  // What a checkpoint records in order to describe itself.
  virtual Value::Dict describe() const = 0;
};

}  // namespace diptych
