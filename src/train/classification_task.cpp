#include "train/classification_task.h"

#include <ATen/ops/arange.h>

#include <nlohmann/json.hpp>

#include "device/transfer.h"
#include "image/draws.h"
#include "losses/cross_entropy.h"
#include "nn/lora/dropout.h"

namespace diptych {

ClassificationTask::ClassificationTask(Classifier& model, Parallelism& parallelism, const Validator* validator,
                                       const SetupOptions& options, const ClassifyOptions& classify)
    : model_(model),
      parallelism_(parallelism),
      validator_(validator),
      options_(options),
      classify_(classify),
      buffers_(model.store()) {}

void ClassificationTask::start_step(int64_t step) {
  abandon_step();
  step_ = step;
  if (!classify_.mixup) return;
  Random random(Draw::kMixup, {options_.seed, step});
  own_share_ = draw_beta(classify_.mixup_alpha, random);
}

StepOutput ClassificationTask::forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) {
  const int64_t samples = options_.loader.batch_size * options_.accum_freq * parallelism_.replicas().size();
  for (const Batch& batch : batches) add_batch(batch, loss_weight.div(samples));
  if (batches_done_ < options_.accum_freq) return {};
  parallelism_.replicas().all_reduce(totals_);
  parallelism_.from_last_stage(totals_);
  const at::Tensor means = totals_.div(samples);
  return {.losses = {{"loss", means[0]}}, .accuracy = means[1]};
}

void ClassificationTask::add_batch(const Batch& batch, const at::Tensor& weight) {
  const bool is_first = batches_done_++ == 0;
  buffers_.begin_step();
  const at::Tensor labels = to_device(batch.labels, weight.device()).unsqueeze(1);
  const at::Tensor targets = labels.eq(at::arange(model_.config().classes.count, labels.options())).to(at::kFloat);
  const at::Tensor logits = run(batch);
  const CrossEntropy loss = cross_entropy(logits, mixed(targets), classify_.label_smoothing);
  totals_ = is_first ? loss.totals : totals_.add(loss.totals);
  parallelism_.backward({{logits, loss.gradient.mul(weight)}}, /*is_last=*/batches_done_ == options_.accum_freq);
}

at::Tensor ClassificationTask::run(const Batch& batch) const {
  const c10::Device device = model_.runtime().device;
  const std::vector<int64_t> keys = dropout_keys(options_.seed, step_, batch.first_sample, batch.size());
  const auto lora_dropout = make_if<LoraDropout>(options_.lora.dropout > 0, keys, device);
  return model_.logits(mixed(images_on(batch, device)),
                       {.statistics = Statistics::kBatch,
                        .dropout = {classify_.drop, keys, model_.config().outline().blocks, device},
                        .sizes = batch.own_sizes});
}

// Each with the one before it in its group, and the first with the last. Normalisation is linear, so it may come after.
at::Tensor ClassificationTask::mixed(const at::Tensor& samples) const {
  if (!classify_.mixup) return samples;
  const int64_t size = classify_.mixup_group;
  const at::Tensor groups = samples.to(at::kFloat).view({samples.size(0) / size, size, -1});
  return groups.roll(1, 1).lerp_(groups, own_share_).view(samples.sizes());
}

void ClassificationTask::after_update() {
  buffers_.end_step();
  batches_done_ = 0;
}

void ClassificationTask::abandon_step() {
  batches_done_ = 0;
  buffers_.undo_step();
}

bool ClassificationTask::has_evaluation(int64_t epoch, bool is_last) const {
  return validator_ != nullptr && is_due(options_.eval_frequency.validation, epoch, is_last);
}

Json ClassificationTask::evaluate(int64_t /*epoch*/, bool /*is_last*/, report::Findings* findings) {
  Json metrics;
  parallelism_.evaluating([&] { metrics = (*validator_)(model_, findings); });
  return metrics;
}

}  // namespace diptych
