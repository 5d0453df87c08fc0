#include <ATen/core/grad_mode.h>

#include "api/embedder.h"
#include "api/jobs.h"
#include "data/tables/lists.h"
#include "device/transfer.h"
#include "eval/accuracy.h"
#include "eval/zero_shot.h"
#include "pretrained/load.h"

namespace diptych {
namespace {

std::vector<Guess> likeliest(const at::Tensor& logits, const Classes& classes, int64_t top) {
  const std::vector<float> values = to_vector<float>(logits);
  const std::vector<float> probabilities = to_vector<float>(logits.softmax(0));
  std::vector<Guess> guesses;
  for (const int64_t i : to_vector<int64_t>(logits.argsort(/*stable=*/true, 0, /*descending=*/true).slice(0, 0, top))) {
    guesses.push_back({i, classes.title(i), probabilities[i], values[i]});
  }
  return guesses;
}

struct Labeller {
  Classes classes;
  LoaderOptions feeding;
  std::function<at::Tensor(const Batch&)> logits;  // On the CPU.
};

Labeller by_own_head(const InferenceOptions& options, const Runtime& runtime) {
  if (!names_classifier(options.model)) {
    fail_usage(describe_model(options.model).name,
               " is a CLIP model. Name the classes to choose from, as in --labels cat,dog.");
  }
  const std::shared_ptr<Classifier> model =
      load_classifier(resolve_classifier(options.model, options.changes), runtime);
  return {model->config().classes, model->feeding(options.loader),
          [model](const Batch& batch) { return checked_logits(*model, batch); }};
}

Labeller by_prompts(const InferenceOptions& options, const Runtime& runtime, const LabelOptions& labelling,
                    const std::string& encoding) {
  if (names_classifier(options.model)) fail_usage("--labels is for CLIP models. A classifier has classes of its own.");
  if (options.changes.crop_fraction) fail_usage("--crop-pct is for classifiers");
  const Classes classes{std::ssize(labelling.labels), labelling.labels};
  Prompts prompts{.templates = read_templates(labelling.templates, encoding)};
  for (int64_t i = 0; i < classes.count; ++i) prompts.class_names.push_back(classes.in_words(i));
  const std::shared_ptr<Clip> model = load_clip(resolve_model(options.model), runtime);
  const at::Tensor weights = cached_classifier(*model, prompts, {}).mul(model->logit_scale().value().exp());
  const double bias = model->logit_bias() != nullptr ? model->logit_bias()->value().item<double>() : 0;
  return {classes, model->feeding(options.loader),
          [=](const Batch& batch) { return finite_on_host(model->encode_images(batch).mm(weights.t())).add(bias); }};
}

}  // namespace

Faults label_images(const InferenceOptions& options, const std::vector<std::string>& addresses,
                    const TableOptions& table, const LabelOptions& labelling, const TakeGuesses& take) {
  const std::vector<std::unique_ptr<Source>> sources = open_images(addresses, table);
  const Runtime runtime = start_runtime(options.runtime);
  const at::NoGradGuard no_grad;
  const Labeller labeller = labelling.labels.empty() ? by_own_head(options, runtime)
                                                     : by_prompts(options, runtime, labelling, table.encoding);
  return for_each_image_batch(sources, labeller.feeding, "Classifying", [&](const Batch& batch) {
    const at::Tensor logits = labeller.logits(batch);
    for (int64_t i = 0; i < batch.size(); ++i) take(batch, i, likeliest(logits[i], labeller.classes, labelling.top));
  });
}

}  // namespace diptych
