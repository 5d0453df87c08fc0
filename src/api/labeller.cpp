#include "api/labeller.h"

#include <ATen/ops/stack.h>

#include <numeric>
#include <set>

#include "api/cached_embeddings.h"
#include "data/tables/lists.h"
#include "device/transfer.h"
#include "eval/zero_shot.h"
#include "io/digest.h"
#include "kernels/dots.h"
#include "pretrained/resolve.h"

namespace diptych {
namespace {

constexpr size_t kMostLabelsKept = 10'000;

Faults label_by_own_head(const Embedder& model, const std::vector<std::unique_ptr<Source>>& sources,
                         const LabelOptions& labelling, const TakeGuesses& take) {
  const Labeller labeller{*model.classes()};
  return for_each_image_batch(sources, model.feeding(), "Classifying", [&](const Batch& batch) {
    const at::Tensor logits = model.run(batch);
    if (!logits.isfinite().all().item<bool>()) fail("the model's outputs are not finite, from ", batch.names[0], " on");
    for (int64_t i = 0; i < batch.size(); ++i) {
      take(batch.names[i], labelling.wants_pictures ? std::optional(picture_in(batch, i)) : std::nullopt,
           labeller.likeliest(to_vector<float>(logits[i]), labelling.top));
    }
  });
}

}  // namespace

Json guesses_json(const std::vector<Guess>& guesses) {
  Json list = Json::array();
  for (const auto& [index, label, probability, logit] : guesses)
    list.push_back({{"label", label}, {"index", index}, {"probability", probability}, {"logit", logit}});
  return list;
}

Labeller Labeller::zero_shot(const Clip& model, Classes classes, const at::Tensor& embeddings) {
  return {std::move(classes), to_vector<float>(embeddings.cpu().mul(model.logit_scale().value().exp().cpu())),
          model.logit_bias() != nullptr ? model.logit_bias()->value().item<double>() : 0};
}

std::vector<Guess> Labeller::likeliest(std::span<const float> row, int64_t top) const {
  std::vector<float> logits(row.begin(), row.end());
  if (!weights.empty()) {
    logits.resize(classes.count);
    for (size_t i = 0; i < logits.size(); ++i) {
      const float product = kernels::dot(row.data(), &weights[i * row.size()], std::ssize(row));
      logits[i] = static_cast<float>(product + bias);
    }
  }
  std::vector<int64_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return logits[i]; });
  const auto odds = [most = double{logits[order[0]]}](float logit) { return std::exp(logit - most); };
  const double total = std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus(), odds);
  std::vector<Guess> guesses;
  for (const int64_t i : std::span(order).first(std::min(top, classes.count)))
    guesses.push_back({i, classes.title(i), static_cast<float>(odds(logits[i]) / total), logits[i]});
  return guesses;
}

std::string fault_of_labels(const Strings& labels) {
  std::set<std::string> seen;
  for (const std::string& label : labels) {
    if (!seen.insert(loosely(label)).second) return concat("has '", label, "' twice");
  }
  return labels.size() < 2 ? "needs two or more" : "";
}

Labeller Labellers::make(const Embedder& model, const Strings& labels, Strings templates, const EmbedTexts& embed) {
  if (model.classes() != nullptr) {
    if (!labels.empty() || !templates.empty())
      fail_usage("labels and templates are for CLIP models. A classifier has classes of its own.");
    return {*model.classes()};
  }
  if (const std::string fault = fault_of_labels(labels); !fault.empty()) fail_usage("labels ", fault);
  for (const std::string& text : templates) {
    if (text.find("{}") == std::string::npos) fail_usage("the template '", text, "' has no {} for the label");
  }
  if (templates.empty()) templates = read_templates("");

  const Classes classes{std::ssize(labels), labels};
  std::vector<at::Tensor> rows;
  for (int64_t i = 0; i < classes.count; ++i) {
    Strings prompts;
    Sha256 hash;
    for (const std::string& text : templates) {
      const std::string& prompt = prompts.emplace_back(fill_template(text, classes.in_words(i)));
      hash.add(concat(prompt.size(), " ")).add(prompt);
    }
    const std::string key = hash.finish();
    std::unique_lock lock(mutex_);
    if (!known_.contains(key)) {
      lock.unlock();
      const at::Tensor sum = embed(prompts).sum(0);
      lock.lock();
      if (known_.size() == kMostLabelsKept) known_.clear();
      known_[key] = sum.div(sum.norm());
    }
    rows.push_back(known_[key]);
  }
  return Labeller::zero_shot(model.clip(), classes, at::stack(rows));
}

Faults label_images(const InferenceOptions& options, const Strings& addresses, const TableOptions& table,
                    const LabelOptions& labelling, const TakeGuesses& take) {
  const std::vector<std::unique_ptr<Source>> sources = open_images(addresses, table);
  const Runtime runtime = start_runtime(options.runtime);
  if (names_classifier(options.model)) {
    if (!labelling.labels.empty()) fail_usage("--labels is for CLIP models. A classifier has classes of its own.");
    return label_by_own_head({options, runtime, Embedder::Kinds::kClipOrClassifier}, sources, labelling, take);
  }
  if (labelling.labels.empty()) {
    fail_usage(describe_model(options.model).name,
               " is a CLIP model. Name the classes to choose from, as in --labels cat,dog.");
  }
  const Classes classes{std::ssize(labelling.labels), labelling.labels};
  Prompts prompts{.templates = read_templates(labelling.templates, table.encoding)};
  for (int64_t i = 0; i < classes.count; ++i) prompts.class_names.push_back(classes.in_words(i));
  const Embedder model(options, runtime);
  const Labeller labeller = Labeller::zero_shot(model.clip(), classes, cached_classifier(model.clip(), prompts, {}));
  return CachedEmbeddings(model.identity(), addresses)
      .for_each(sources,
                {.title = "Classifying",
                 .loader = model.feeding(),
                 .wants_pictures = labelling.wants_pictures,
                 .embed = [&](const Batch& batch) { return to_vector<float>(finite_on_host(model.run(batch))); },
                 .take =
                     [&](const EmbeddedImage& image) {
                       take(image.name, image.picture, labeller.likeliest(image.row, labelling.top));
                     }});
}

}  // namespace diptych
