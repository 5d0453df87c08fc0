#pragma once

#include "eval/evaluator.h"
#include "losses/pair_logits.h"
#include "nn/lora/dropout.h"
#include "nn/settled_buffers.h"
#include "parallel/parallelism.h"
#include "train/options.h"
#include "train/task.h"
#include "train/tuning/frozen_features.h"

namespace diptych {

// What is minimised. The default is CLIP's loss, and for a CoCa its captioning loss as well.
struct Objective {
  bool sigmoid = false;
  double contrastive_weight = 1;
  double caption_weight = 2;
  const Clip* teacher = nullptr;
  bool freeze_statistics = false;
  bool masks_duplicates = false;
  bool has_labels = false;  // Captions are then duplicates if their labels are.
  bool has_lora_dropout = false;
  const FrozenFeatures* frozen = nullptr;
  int64_t seed = 0;  // Of what is dropped.
};

class ContrastiveTask : public Task {
 public:
  ContrastiveTask(Clip& model, Parallelism& parallelism, const Evaluator& evaluator, EvalFrequency frequency = {},
                  const Objective& objective = {});

  ParameterStore& parameters() override { return model_.store(); }
  void start_step(int64_t step) override { step_ = step; }
  StepOutput forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) override;
  void after_update() override;
  void abandon_step() override { buffers_.undo_step(); }
  bool has_evaluation(int64_t epoch, bool is_last) const override;
  Json evaluate(int64_t epoch, bool is_last, report::Findings* findings) override;
  Value::Dict describe() const override;

 private:
  struct Pair {
    Encoded images, texts;
  };
  Encoded run_images(const Batch& batch, Statistics statistics) const;
  Encoded run_texts(const Batch& batch) const;
  std::unique_ptr<LoraDropout> lora_dropout_for(const Batch& batch, int64_t tower) const;
  PairLogits masked(PairLogits logits, std::span<const Batch> batches) const;
  Dropout dropout_for(const Batch& batch, const DropRates& rates, int64_t blocks, int64_t tower) const;
  Pair run(const Batch& batch, Statistics statistics) const;
  PairGradients contrast(const PairLogits& logits, std::span<const Batch> batches, const at::Tensor& weight,
                         StepOutput& output) const;
  at::Tensor share_of_a_token(std::span<const Batch> batches) const;

  Clip& model_;
  Parallelism& parallelism_;
  const Evaluator& evaluator_;
  EvalFrequency frequency_;
  Group group_;  // The replicas.
  Objective objective_;
  SettledBuffers buffers_;
  bool needs_images_again_, needs_texts_again_;  // For a backward pass.
  int64_t step_ = 0;
};

}  // namespace diptych
