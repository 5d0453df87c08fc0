#include "eval/evaluator.h"

#include "eval/ranks.h"
#include "eval/shared_batches.h"
#include "eval/zero_shot.h"

namespace diptych {

Evaluator::Evaluator(const EvalSets& sets, const LoaderOptions& loader, Group group)
    : loader_(loader), group_(std::move(group)) {
  // Published ImageNet scores come from the pixels as open_clip reads them.
  if (!sets.imagenet_val.empty()) {
    zero_shot_sets_.push_back(
        {"imagenet-zeroshot-val", open_imagenet(sets.imagenet_val, sets.prompts), PixelMode::kRaw});
  }
  if (!sets.imagenet_v2.empty()) {
    zero_shot_sets_.push_back(
        {"imagenetv2-zeroshot-val", open_imagenet(sets.imagenet_v2, sets.prompts), PixelMode::kRaw});
  }
  if (!sets.zeroshot_data.empty()) add_zero_shot(open_class_set(sets.zeroshot_data, sets.pairs.table, sets.prompts));
  if (sets.has_pairs()) add_pairs(open_pairs(on_rank(sets.pairs, group_.rank())), sets.pairs.num_samples);
}

void Evaluator::add_pairs(std::unique_ptr<Source> pairs, std::optional<int64_t> count) {
  pairs_ = std::move(pairs);
  if (group_.is_rank0()) first_pair_ = check_readable(*pairs_, loader_);
  expected_pairs_ = count ? *count : pairs_->size().value_or(0);
}

int64_t Evaluator::digest_of_data(const std::string& key) const {
  for (const ZeroShotSet& set : zero_shot_sets_) {
    if (key.starts_with(set.key)) return set.classes.images->fingerprint().digest;
  }
  return pairs_->fingerprint().digest ^ first_pair_;
}

Json Evaluator::zero_shot(const Clip& model, report::Findings* findings) const {
  Json metrics = Json::object();
  at::Tensor classifier;
  const Prompts* built_from = nullptr;
  for (const auto& [key, classes, pixel_mode] : zero_shot_sets_) {
    if (built_from == nullptr || *built_from != classes.prompts) {
      // Weights that are being trained will not come again.
      classifier =
          (model.store().is_trainable() ? build_classifier : cached_classifier)(model, classes.prompts, group_);
      built_from = &classes.prompts;
    }
    LoaderOptions loader = loader_;
    loader.pixel_mode = pixel_mode;
    const Strings& names = classes.prompts.class_names;
    if (findings != nullptr) findings->sets.push_back({key + "-", {std::ssize(names), names}, classes.images.get()});
    const std::vector<int64_t> ranks = zero_shot_ranks(model, classifier, *classes.images, loader, group_,
                                                       findings != nullptr ? &findings->sets.back() : nullptr);
    metrics[key + "-top1"] = recall_at(ranks, 1);
    metrics[key + "-top5"] = recall_at(ranks, 5);
  }
  return metrics;
}

Json Evaluator::everything(const Clip& model, int64_t epoch, report::Findings* findings) const {
  Json metrics = zero_shot(model, findings);
  metrics.update(retrieval(model, epoch, findings));
  return metrics;
}

}  // namespace diptych
