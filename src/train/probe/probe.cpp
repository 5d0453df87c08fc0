#include "train/probe/probe.h"

#include <ATen/core/grad_mode.h>

#include "base/log.h"
#include "device/transfer.h"
#include "dist/agreement.h"
#include "eval/zero_shot.h"
#include "pretrained/load.h"
#include "train/probe/fit.h"
#include "train/probe/prompts.h"

namespace diptych {
namespace {

void check_classes(const Classes& classes, const at::Tensor& labels, bool needs_every_class) {
  Strings present, absent;
  for (int64_t label = 0; const int64_t count : to_vector<int64_t>(labels.bincount({}, classes.count)))
    (count > 0 ? present : absent).push_back(concat("'", classes.title(label++), "'"));
  if (present.empty()) fail("the training data has no pictures");
  if (present.size() == 1 && needs_every_class)
    fail("all the pictures are of one class, ", present[0], ". A classifier needs two or more.");
  if (!absent.empty() && needs_every_class)
    log::warning("These classes have no pictures, and will hardly be chosen: ", join_some(absent, 10));
}

// Null, with a warning, if its text tower cannot be used. Its image tower has been read and verified already.
std::unique_ptr<Clip> load_text_tower(const Group& group, ModelRequest request, const Runtime& runtime) try {
  request.image_size.reset();
  std::unique_ptr<Clip> clip;
  const log::Quiet quiet;
  together(group, [&] {
    ResolvedModel resolved = resolve_model(request);
    resolved.reading.verify = Verify::kAllButTensors;
    clip = load_clip(resolved, runtime);
  });
  return clip;
} catch (const AgreedError& error) {
  log::warning("The head is fitted without the classes' names: ", error.what());
  return nullptr;
}

std::optional<ZeroShotHead> head_of_names(const Group& group, const Classifier& model, const at::Tensor& features,
                                          const ProbeOptions& options) {
  const Classes& classes = model.config().classes;
  if (!options.clip || classes.names.empty()) return std::nullopt;
  const std::unique_ptr<Clip> clip = load_text_tower(group, *options.clip, model.runtime());
  if (!clip) return std::nullopt;
  Prompts prompts{.templates = options.templates};
  if (prompts.templates.empty()) prompts.templates = quick_templates(classes.count, features.size(0));
  for (int64_t i = 0; i < classes.count; ++i) prompts.class_names.push_back(classes.in_words(i));
  return zero_shot_head(*clip, build_classifier(*clip, prompts, group).cpu(), features);
}

std::string as_percent(const Estimate& estimate) {
  return string_printf("%.1f%% (give or take %.1f)", 100 * estimate.accuracy, 100 * estimate.standard_error);
}

}  // namespace

Probe fit_probe(const Group& group, const Classifier& model, const Examples& examples, const ProbeOptions& options) {
  const at::NoGradGuard no_grad;
  const Classes& classes = model.config().classes;
  together(group, [&] { check_classes(classes, examples.labels, options.needs_every_class); });
  const std::optional<ZeroShotHead> names = head_of_names(group, model, examples.features, options);
  FittedHead fitted;
  together(group, [&] {
    fitted =
        fit_head(examples.features, examples.labels, classes.count, names ? std::optional(names->head) : std::nullopt);
  });

  Probe probe{fitted.head, Json::object()};
  std::string line = "Accuracy cannot be estimated from one picture a class";
  if (fitted.estimate) {
    probe.scores["estimated_top1"] = fitted.estimate->accuracy;
    line = concat("Estimated accuracy: ", as_percent(*fitted.estimate), ", by cross-validation");
  }
  if (names) {
    const Estimate zero_shot = balanced_accuracy(names->guesses, examples.labels);
    probe.scores["zeroshot_top1"] = zero_shot.accuracy;
    line += ". Zero-shot: " + as_percent(zero_shot);
  }
  probe.scores["num_samples"] = examples.labels.size(0);
  log::info("Fitted a head to ", examples.labels.size(0), " pictures. ", line);
  return probe;
}

}  // namespace diptych
