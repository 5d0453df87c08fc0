#pragma once

#include "eval/accuracy.h"
#include "nn/settled_buffers.h"
#include "parallel/parallelism.h"
#include "train/options.h"
#include "train/task.h"

namespace diptych {

// Cross-entropy on labelled images. Whatever is random in a step is a function of the seed, the step and the sample's
// place in the epoch, and so does not depend on how the step is split.
class ClassificationTask : public Task {
 public:
  // `validator` may be null.
  ClassificationTask(Classifier& model, Parallelism& parallelism, const Validator* validator,
                     const SetupOptions& options, const ClassifyOptions& classify);

  ParameterStore& parameters() override { return model_.store(); }
  void start_step(int64_t step) override;
  StepOutput forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) override;
  void after_update() override;
  void abandon_step() override;
  bool has_evaluation(int64_t epoch, bool is_last) const override;
  Json evaluate(int64_t epoch, bool is_last, report::Findings* findings) override;
  Value::Dict describe() const override { return model_.describe(); }

 private:
  void add_batch(const Batch& batch, const at::Tensor& weight);
  at::Tensor run(const Batch& batch) const;
  at::Tensor mixed(const at::Tensor& samples) const;

  Classifier& model_;
  Parallelism& parallelism_;
  const Validator* validator_;
  const SetupOptions& options_;
  const ClassifyOptions& classify_;
  SettledBuffers buffers_;

  int64_t step_ = 0;
  int64_t batches_done_ = 0;
  double own_share_ = 1;  // Mixup's lambda.
  at::Tensor totals_;
};

}  // namespace diptych
