#pragma once

#include "eval/evaluator.h"
#include "params/gradient_sum.h"
#include "train/options.h"
#include "train/task.h"

namespace diptych {

class ContrastiveTask : public Task {
 public:
  ContrastiveTask(Clip& model, const Evaluator& evaluator, EvalFrequency frequency, const Group& group = {})
      : model_(model),
        evaluator_(evaluator),
        frequency_(frequency),
        group_(group),
        gradient_sum_(model.parameters(), group) {}

  ParameterStore& parameters() override { return model_.parameters(); }
  StepOutput forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) override;
  void after_update() override;
  bool has_evaluation(int64_t epoch, bool is_last) const override;
  Json evaluate(int64_t epoch, bool is_last) override;
  Value::Dict describe() const override { return describe_in_checkpoint(model_.description()); }

 private:
  Clip& model_;
  const Evaluator& evaluator_;
  EvalFrequency frequency_;
  Group group_;
  GradientSum gradient_sum_;
};

}  // namespace diptych
