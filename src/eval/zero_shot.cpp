#include "eval/zero_shot.h"

#include <ATen/core/grad_mode.h>

#include "base/log.h"
#include "data/labelled.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/ranks.h"
#include "eval/shared_batches.h"
#include "ops/reductions.h"

namespace diptych {
namespace {

// About 2,000 tokens once prefixes are shared: enough rows for matrix products to run at full speed.
constexpr int64_t kPromptsPerBatch = 500;

}  // namespace

// Prompts go template by template and then by name, which puts those that start alike in one batch.
at::Tensor build_classifier(const Clip& model, const Prompts& prompts, const Group& group) {
  const at::NoGradGuard no_grad;
  const int64_t classes = std::ssize(prompts.class_names);
  const int64_t count = classes * std::ssize(prompts.templates);
  std::vector<int64_t> by_name = counting_to(classes);
  std::ranges::stable_sort(by_name, {}, [&](int64_t c) { return ascii_lower(prompts.class_names[c]); });

  log::info("Building zero-shot classifier");
  Progress progress("Building the classifier", count, "prompts");
  const at::Tensor sums = model.logit_scale().value().new_zeros({classes, model.description().config.embed_dim});
  const auto add_batch = [&](int64_t first) {
    PackedTokens tokens;
    std::vector<int64_t> labels;
    for (int64_t i = first; i < std::min(count, first + kPromptsPerBatch); ++i) {
      labels.push_back(by_name[i % classes]);
      const std::string& name = prompts.class_names[labels.back()];
      tokens.push_back(model.tokenizer().encode(fill_template(prompts.templates[i / classes], name)));
    }
    if (!labels.empty()) ops::add_rows(sums, to_device(labels, sums.device()), model.encode_texts(tokens));
  };
  for (int64_t done = 0; done < count; progress.set(done)) {
    together(group, [&] { add_batch(done + group.rank() * kPromptsPerBatch); }, Signals::kHeeded);
    done = std::min(count, done + group.size() * kPromptsPerBatch);
  }
  group.all_reduce(sums);
  progress.finish(group.size());
  return sums.div(sums.norm(2, 1, /*keepdim=*/true));
}

std::vector<int64_t> zero_shot_ranks(const Clip& model, const at::Tensor& classifier, const Source& images,
                                     const LoaderOptions& loader, const Group& group,
                                     report::Predictions* predictions) {
  const at::NoGradGuard no_grad;
  const auto scale = model.logit_scale().value().exp().item<double>();
  const auto rank_batch = [&](const Batch& batch) {
    check_labels(batch.labels, batch.names, classifier.size(0));
    const at::Tensor cosines = model.encode_images(batch).mm(classifier.t()).cpu();
    check_finite(cosines.sum());
    return std::vector{to_device(ranks_of_labels(cosines, batch.labels), at::kCPU),
                       as_predictions(cosines, batch.labels, scale)};
  };
  std::vector<int64_t> ranks;
  const auto take = [&](const Results& round) {
    std::ranges::copy(to_vector<int64_t>(round[0]), std::back_inserter(ranks));
    if (predictions != nullptr) add_predictions(round[1], *predictions);
  };
  const at::Tensor none = to_device(ranks, at::kCPU);
  for_each_batch(group, images, model.feeding(loader), {"Classifying", images.size().value_or(0), "images"},
                 {none, none.to(at::kFloat)}, rank_batch, take);
  return ranks;
}

}  // namespace diptych
