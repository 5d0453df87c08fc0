#pragma once

#include "eval/evaluator.h"
#include "train/options.h"
#include "train/task.h"

namespace diptych {

class ContrastiveTask : public Task {
 public:
  ContrastiveTask(Clip& model, const Evaluator& evaluator, EvalFrequency frequency, int64_t last_epoch)
      : model_(model), evaluator_(evaluator), frequency_(frequency), last_epoch_(last_epoch) {}

  ParameterStore& parameters() override { return model_.parameters(); }
  StepOutput forward_backward(std::span<const Batch> batches, double loss_weight) override;
  void after_update() override;
  Json evaluate(int64_t epoch) override;
  Value::Dict describe() const override { return describe_in_checkpoint(model_.description()); }

 private:
  Clip& model_;
  const Evaluator& evaluator_;
  EvalFrequency frequency_;
  int64_t last_epoch_;
};

}  // namespace diptych
