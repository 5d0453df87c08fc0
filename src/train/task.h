#pragma once

#include <span>

#include "base/json.h"
#include "data/batch.h"
#include "formats/value.h"
#include "params/store.h"

namespace diptych {

struct StepOutput {
  // Scalars, left on the device until a step is logged.
  std::vector<std::pair<std::string, at::Tensor>> losses;  // The parts, then their sum as "loss".
  at::Tensor logit_scale;                                  // Undefined for a model that has none.

  const at::Tensor& loss() const { return losses.back().second; }
};

// What is being learned. The loop around it is the same for every task.
class Task {
 public:
  virtual ~Task() = default;

  virtual ParameterStore& parameters() = 0;

  // Adds the gradient of `loss_weight` times the loss of every rank's `batches` together. Neither of these two may
  // wait for the device.
  virtual StepOutput forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) = 0;
  virtual void after_update() = 0;

  // Whatever is due after `epoch` epochs.
  virtual bool has_evaluation(int64_t epoch) const = 0;
  virtual Json evaluate(int64_t epoch) = 0;

  // What a checkpoint records in order to describe itself.
  virtual Value::Dict describe() const = 0;
};

}  // namespace diptych
