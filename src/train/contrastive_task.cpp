#include "train/contrastive_task.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "device/transfer.h"
#include "losses/contrastive.h"
#include "losses/next_token.h"
#include "losses/sigmoid.h"
#include "models/vit/patch_embedding.h"
#include "ops/autograd.h"

namespace diptych {
namespace {

PairLogits logits_of(const Clip& model, std::span<const Batch> batches, const Group& group) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> images, texts;
  for (const Batch& batch : batches) {
    images.push_back(model.encode_images(batch));
    texts.push_back(model.encode_texts(batch.tokens));
  }
  return {at::cat(images), at::cat(texts), model.logit_scale().value(), group};
}

}  // namespace

ContrastiveTask::ContrastiveTask(Clip& model, Parallelism& parallelism, const Evaluator& evaluator,
                                 EvalFrequency frequency, const Objective& objective)
    : model_(model),
      parallelism_(parallelism),
      evaluator_(evaluator),
      frequency_(frequency),
      group_(parallelism.replicas()),
      objective_(objective),
      buffers_(model.store()),
      needs_images_again_(model.decoder() != nullptr || model.image_encoder().is_trained()),
      needs_texts_again_(model.decoder() != nullptr || model.text_encoder().is_trained()) {}

// The loss couples all pairs, so with accumulation it is taken once over everything. Only the last batch keeps its
// activations; the others are run again, one at a time, when the gradient of their embeddings is known.
StepOutput ContrastiveTask::forward_backward(std::span<const Batch> batches, const at::Tensor& loss_weight) {
  buffers_.begin_step();
  std::vector<at::Tensor> images, texts;
  Pair pair;
  for (const Batch& batch : batches) {
    const at::AutoGradMode keep_activations(&batch == &batches.back());
    pair = run(batch, Statistics::kBatch);
    images.push_back(pair.images.embeddings.detach());
    texts.push_back(pair.texts.embeddings.detach());
  }

  StepOutput output{.logit_scale = model_.logit_scale().value().exp()};
  const PairGradients grads =
      contrast(masked({at::cat(images), at::cat(texts), model_.logit_scale().value(), group_}, batches), batches,
               loss_weight, output);
  if (parallelism_.has_outputs() && model_.logit_scale().is_trained()) {
    model_.logit_scale().grad().add(grads.logit_scale);
    if (grads.logit_bias.defined()) model_.logit_bias()->grad().add(grads.logit_bias);
  }

  const TextDecoder* decoder = model_.decoder();
  const at::Tensor token_share = decoder != nullptr ? share_of_a_token(batches) : at::Tensor();
  if (decoder != nullptr) output.losses.emplace_back("caption_loss", loss_weight.new_zeros({}));
  for (int64_t i = std::ssize(batches) - 1, size = batches[0].size(); i >= 0; --i) {
    if (&batches[i] != &batches.back()) pair = run(batches[i], Statistics::kBatchAgain);
    std::vector<ops::Start> starts{{pair.images.embeddings, grads.images.narrow(0, i * size, size)},
                                   {pair.texts.embeddings, grads.texts.narrow(0, i * size, size)}};
    if (decoder != nullptr) {
      const auto [hidden, labels] = model_.decode(pair.images, pair.texts, batches[i].tokens);
      const NextTokenLoss loss = next_token_loss(hidden, decoder->projection(), labels, loss_weight.mul(token_share));
      output.losses.back().second.addcmul_(loss.losses.sum(), token_share);
      // The projection has its gradient already, and is named so that autograd reports it finished.
      const auto pass_on = [](const at::Tensor& grad) { return ops::Tensors{grad}; };
      starts.emplace_back(ops::with_backward(hidden, {hidden, decoder->projection().leaf()}, pass_on), loss.dhidden);
    }
    parallelism_.backward(std::move(starts), /*is_last=*/i == 0);
  }
  if (decoder != nullptr) group_.all_reduce(output.losses.back().second);
  at::Tensor total;
  for (const auto& [name, part] : output.losses) {
    parallelism_.from_last_stage(part);
    total = total.defined() ? total.add(part) : part;
  }
  output.losses.emplace_back("loss", total);
  return output;
}

Encoded ContrastiveTask::run_images(const Batch& batch, Statistics statistics) const {
  if (const FrozenFeatures* frozen = objective_.frozen; frozen != nullptr && !frozen->images.empty())
    return {
        frozen->images.of(batch, batch.pixel_ids, [this](const Batch& rest) { return model_.encode_images(rest); })};
  const auto lora_dropout = lora_dropout_for(batch, /*tower=*/0);
  const ClipConfig& config = model_.config();
  ImagePass pass{.statistics = objective_.freeze_statistics ? Statistics::kRunning : statistics,
                 .wants_tokens = model_.decoder() != nullptr && at::GradMode::is_enabled()};
  const Outline outline = config.image_outline();
  pass.dropout = dropout_for(batch, config.image_drops, outline.blocks, /*tower=*/0);
  const int64_t patches = outline.patches();
  for (int64_t i = 0; config.patch_dropout > 0 && i < batch.size(); ++i) {
    const Random random(Draw::kPatchDropout, {objective_.seed, step_, batch.first_sample + i});
    std::ranges::copy(draw_kept_patches(patches, config.patch_dropout, random), std::back_inserter(pass.kept_patches));
  }
  return model_.run_images(batch, std::move(pass));
}

Encoded ContrastiveTask::run_texts(const Batch& batch) const {
  if (const FrozenFeatures* frozen = objective_.frozen; frozen != nullptr && !frozen->texts.empty())
    return {frozen->texts.of(batch, batch.caption_ids(),
                             [this](const Batch& rest) { return model_.encode_texts(rest.tokens); })};
  const auto lora_dropout = lora_dropout_for(batch, /*tower=*/1);
  const ClipConfig& config = model_.config();
  return model_.run_texts(batch.tokens,
                          dropout_for(batch, config.text_drops, config.text.transformer.layers, /*tower=*/1));
}

std::unique_ptr<LoraDropout> ContrastiveTask::lora_dropout_for(const Batch& batch, int64_t tower) const {
  if (!objective_.has_lora_dropout) return nullptr;
  return std::make_unique<LoraDropout>(dropout_keys(objective_.seed, step_, batch.first_sample, batch.size(), tower),
                                       model_.runtime().device);
}

PairLogits ContrastiveTask::masked(PairLogits logits, std::span<const Batch> batches) const {
  if (!objective_.masks_duplicates) return logits;
  std::vector<int64_t> ids;
  for (const Batch& batch : batches) {
    const std::vector<uint64_t> captions = batch.caption_ids();
    for (int64_t i = 0; i < batch.size(); ++i) {
      ids.push_back(static_cast<int64_t>(batch.image_ids[i]));
      ids.push_back(objective_.has_labels ? batch.labels[i] : static_cast<int64_t>(captions[i]));
    }
  }
  logits.mask_duplicates(to_device(ids, model_.runtime().device).view({-1, 2}));
  return logits;
}

Dropout ContrastiveTask::dropout_for(const Batch& batch, const DropRates& rates, int64_t blocks, int64_t tower) const {
  if (!rates.any()) return {};
  return {rates, dropout_keys(objective_.seed, step_, batch.first_sample, batch.size(), tower), blocks,
          model_.runtime().device};
}

// Autograd starts with what ran last. If that is the texts, their large table's gradient travels while the images
// compute. If they run first, a table that has to be gathered is whole only while there are no activations.
ContrastiveTask::Pair ContrastiveTask::run(const Batch& batch, Statistics statistics) const {
  const bool is_again = statistics == Statistics::kBatchAgain, texts_first = parallelism_.frees_blocks();
  const bool needs_texts = !is_again || needs_texts_again_;
  Pair pair;
  if (needs_texts && texts_first) pair.texts = run_texts(batch);
  if (!is_again || needs_images_again_) pair.images = run_images(batch, statistics);
  if (needs_texts && !texts_first) pair.texts = run_texts(batch);
  return pair;
}

// The losses on the pairs: adds each to `output`, and returns the gradients of their sum.
PairGradients ContrastiveTask::contrast(const PairLogits& logits, std::span<const Batch> batches,
                                        const at::Tensor& weight, StepOutput& output) const {
  const auto take = [&](const char* name, const auto& loss, double share) {
    output.losses.emplace_back(name, loss.value().mul(share));
    return loss.gradients(weight.mul(share));
  };
  const double share = objective_.contrastive_weight;
  if (objective_.sigmoid) return take("contrastive_loss", SigmoidLoss(logits, model_.logit_bias()->value()), share);
  const ContrastiveLoss own(logits);
  PairGradients grads = take("contrastive_loss", own, share);
  if (objective_.teacher == nullptr) return grads;
  const ContrastiveLoss teacher(masked(logits_of(*objective_.teacher, batches, group_), batches));
  const PairGradients more = take("distill_loss", DistillationLoss(own, teacher), 1);
  return {grads.images.add(more.images), grads.texts.add(more.texts), grads.logit_scale.add(more.logit_scale)};
}

// The captioning loss is the mean over the tokens of the whole step.
at::Tensor ContrastiveTask::share_of_a_token(std::span<const Batch> batches) const {
  int64_t own = 0;
  for (const Batch& batch : batches)
    own += std::ssize(batch.tokens.ids) - std::ranges::count(batch.tokens.ids, 0) - batch.size();
  const at::Tensor all = to_device(std::vector{own}, model_.runtime().device, at::kInt)[0];
  group_.all_reduce(all);
  return all.to(at::kFloat).reciprocal_().mul_(objective_.caption_weight);
}

void ContrastiveTask::after_update() {
  if (model_.logit_scale().is_trained()) model_.logit_scale().value().clamp_(0, std::log(100));
  buffers_.end_step();
}

Value::Dict ContrastiveTask::describe() const {
  Value::Dict entry = describe_in_checkpoint(model_.description());
  entry.emplace_back("loss", objective_.sigmoid ? "sigmoid" : "softmax");
  return entry;
}

bool ContrastiveTask::has_evaluation(int64_t epoch, bool is_last) const {
  return (evaluator_.has_zero_shot() && is_due(frequency_.zero_shot, epoch, is_last)) ||
         (evaluator_.has_pairs() && is_due(frequency_.validation, epoch, is_last));
}

Json ContrastiveTask::evaluate(int64_t epoch, bool is_last, report::Findings* findings) {
  Json metrics = Json::object();
  parallelism_.evaluating([&] {
    if (is_due(frequency_.zero_shot, epoch, is_last)) metrics.update(evaluator_.zero_shot(model_, findings));
    if (is_due(frequency_.validation, epoch, is_last)) metrics.update(evaluator_.retrieval(model_, epoch, findings));
  });
  return metrics;
}

}  // namespace diptych
