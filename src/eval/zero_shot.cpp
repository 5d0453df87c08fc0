#include "eval/zero_shot.h"

#include <ATen/core/grad_mode.h>

#include <numeric>

#include "base/log.h"
#include "base/progress.h"
#include "device/transfer.h"
#include "eval/ranks.h"

namespace diptych {
namespace {

// About 2,000 tokens once prefixes are shared: enough rows for matrix products to run at full speed.
constexpr int64_t kPromptsPerBatch = 500;

}  // namespace

// Prompts go template by template and then by name, which puts those that start alike in one batch.
at::Tensor build_classifier(const Clip& model, const Prompts& prompts) {
  const at::NoGradGuard no_grad;
  const int64_t classes = std::ssize(prompts.class_names);
  const int64_t count = classes * std::ssize(prompts.templates);
  std::vector<int64_t> by_name(classes);
  std::iota(by_name.begin(), by_name.end(), 0);
  std::ranges::stable_sort(by_name, {}, [&](int64_t c) { return ascii_lower(prompts.class_names[c]); });

  log::info("Building zero-shot classifier");
  Progress progress("Building the classifier", count, "prompts");
  const at::Tensor sums = model.logit_scale().value().new_zeros({classes, model.description().config.embed_dim});
  for (int64_t done = 0; done < count; progress.set(done)) {
    PackedTokens tokens;
    std::vector<int64_t> labels;
    for (; done < count && tokens.size() < kPromptsPerBatch; ++done) {
      labels.push_back(by_name[done % classes]);
      const std::string& name = prompts.class_names[labels.back()];
      tokens.push_back(model.tokenizer().encode(fill_template(prompts.templates[done / classes], name)));
    }
    sums.index_add_(0, to_device(labels, sums.device()), model.encode_texts(tokens));
  }
  progress.finish();
  return sums.div(sums.norm(2, 1, /*keepdim=*/true));
}

Accuracy zero_shot_accuracy(const Clip& model, const at::Tensor& classifier, const Source& images,
                            const LoaderOptions& loader) {
  const at::NoGradGuard no_grad;
  std::vector<int64_t> classes(classifier.size(0));
  std::iota(classes.begin(), classes.end(), 0);
  Loader batches(images, model.feeding(loader));
  Progress progress("Classifying", images.size().value_or(0), "images");
  std::vector<int64_t> ranks;
  while (const std::optional<Batch> batch = batches.next()) {
    for (int64_t i = 0; i < batch->size(); ++i) {
      if (batch->labels[i] < std::ssize(classes)) continue;
      fail(batch->names[i], " has class ", batch->labels[i], ", and there are ", classes.size(),
           " class names, counted from 0");
    }
    std::ranges::copy(ranks_of_matches(model.encode_images(*batch), batch->labels, classifier, classes),
                      std::back_inserter(ranks));
    progress.set(std::ssize(ranks));
  }
  progress.finish();
  return {.top1 = recall_at(ranks, 1), .top5 = recall_at(ranks, 5)};
}

}  // namespace diptych
