#include "train/contrastive_task.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <cmath>

#include "losses/contrastive.h"
#include "ops/autograd.h"

namespace diptych {

// The loss couples all pairs, so with accumulation it is taken once over everything. Only the last batch keeps its
// activations; the others are run again, one at a time, when the gradient of their embeddings is known.
StepOutput ContrastiveTask::forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) {
  std::vector<at::Tensor> images;
  std::vector<at::Tensor> texts;
  for (const Batch& batch : batches) {
    const at::AutoGradMode keep_activations(&batch == &batches.back());
    images.push_back(model_.encode_images(batch));
    texts.push_back(model_.encode_texts(batch.tokens));
  }

  Parameter& logit_scale = model_.logit_scale();
  const ContrastiveLoss loss(at::cat(images), at::cat(texts), logit_scale.value(), group_);
  const ContrastiveLoss::Gradients grads = loss.gradients(loss_weight);
  logit_scale.add_grad(grads.logit_scale);

  const int64_t size = batches[0].size();
  for (int64_t i = std::ssize(batches) - 1; i >= 0; --i) {
    if (i == 0) gradient_sum_.start();
    // Texts first: their tower lies last in the flat buffer, and its large table then travels while images compute.
    const bool kept = images[i].requires_grad();
    ops::backpropagate(kept ? texts[i] : model_.encode_texts(batches[i].tokens), grads.texts.narrow(0, i * size, size));
    ops::backpropagate(kept ? images[i] : model_.encode_images(batches[i]), grads.images.narrow(0, i * size, size));
  }
  gradient_sum_.finish();
  return {.losses = {{"contrastive_loss", loss.value()}, {"loss", loss.value()}},
          .logit_scale = logit_scale.value().exp()};
}

void ContrastiveTask::after_update() { model_.logit_scale().value().clamp_(0, std::log(100)); }

bool ContrastiveTask::has_evaluation(int64_t epoch, bool is_last) const {
  return (evaluator_.has_zero_shot() && is_due(frequency_.zero_shot, epoch, is_last)) ||
         (evaluator_.has_pairs() && is_due(frequency_.validation, epoch, is_last));
}

Json ContrastiveTask::evaluate(int64_t epoch, bool is_last) {
  Json metrics = Json::object();
  if (is_due(frequency_.zero_shot, epoch, is_last)) metrics.update(evaluator_.zero_shot(model_));
  if (is_due(frequency_.validation, epoch, is_last)) metrics.update(evaluator_.retrieval(model_, epoch));
  return metrics;
}

}  // namespace diptych
