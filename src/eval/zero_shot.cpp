#include "eval/zero_shot.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <numeric>

#include "base/progress.h"
#include "eval/ranks.h"

namespace diptych {
namespace {

// About 2,000 tokens: enough rows for matrix products to run at full speed.
constexpr int64_t kPromptsPerBatch = 200;

}  // namespace

at::Tensor build_classifier(const Clip& model, const Prompts& prompts) {
  const at::NoGradGuard no_grad;
  const int64_t classes = std::ssize(prompts.class_names);
  const int64_t templates = std::ssize(prompts.templates);
  const int64_t classes_per_batch = std::max<int64_t>(1, kPromptsPerBatch / templates);
  Progress progress("Building the classifier", classes, "classes");
  std::vector<at::Tensor> rows;
  for (int64_t first = 0; first < classes; first += classes_per_batch) {
    const int64_t end = std::min(classes, first + classes_per_batch);
    PackedTokens tokens;
    for (int64_t c = first; c < end; ++c) {
      for (const std::string& text : prompts.templates) {
        tokens.push_back(model.tokenizer().encode(replace_all(text, "{}", prompts.class_names[c])));
      }
    }
    const at::Tensor means = model.encode_texts(tokens).view({end - first, templates, -1}).mean(1);
    rows.push_back(means.div(means.norm(2, 1, /*keepdim=*/true)));
    progress.set(end);
  }
  return at::cat(rows);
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
  return {.top1 = recall_at(ranks, 1), .top5 = recall_at(ranks, 5)};
}

}  // namespace diptych
