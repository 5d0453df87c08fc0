#pragma once

#include "eval/evaluator.h"
#include "params/gradient_sum.h"
#include "train/options.h"
#include "train/task.h"

namespace diptych {

class ContrastiveTask : public Task {
 public:
  ContrastiveTask(Clip& model, const Evaluator& evaluator, EvalFrequency frequency, int64_t last_epoch,
                  const Group& group = {})
      : model_(model),
        evaluator_(evaluator),
        frequency_(frequency),
        last_epoch_(last_epoch),
        group_(group),
        gradient_sum_(model.parameters(), group) {}

  ParameterStore& parameters() override { return model_.parameters(); }
  StepOutput forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) override;
  void after_update() override;
  bool has_evaluation(int64_t epoch) const override;
  Json evaluate(int64_t epoch) override;
  Value::Dict describe() const override { return describe_in_checkpoint(model_.description()); }

 private:
  bool is_due(int64_t frequency, int64_t epoch) const;

  Clip& model_;
  const Evaluator& evaluator_;
  EvalFrequency frequency_;
  int64_t last_epoch_;
  Group group_;
  GradientSum gradient_sum_;
};

}  // namespace diptych
