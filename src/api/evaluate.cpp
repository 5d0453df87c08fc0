#include "api/jobs.h"
#include "base/log.h"
#include "dist/agreement.h"
#include "eval/accuracy.h"
#include "eval/clip_benchmark.h"
#include "eval/evaluator.h"
#include "pretrained/load.h"

namespace diptych {
namespace {

// With its data open and its model loaded. It refers to the group and the options.
using Evaluation = std::function<Json(report::Findings&)>;

Evaluation of_clip(const Group& group, const InferenceOptions& options, const EvalSets& sets, const Runtime& runtime) {
  if (options.changes.crop_fraction) fail_usage("--crop-pct is for classifiers");
  const auto evaluator = std::make_shared<Evaluator>(sets, options.loader, group);
  const auto benchmark =
      sets.clip_benchmark.empty() ? nullptr : std::make_shared<ClipBenchmark>(sets.clip_benchmark, sets.prompts);
  const std::shared_ptr<Clip> model = load_clip(resolve_model(options.model), runtime);
  return [=, &group, &options](report::Findings& findings) {
    Json metrics = evaluator->everything(*model, /*epoch=*/0, &findings);
    if (benchmark) metrics.update((*benchmark)(*model, options.loader, group));
    return metrics;
  };
}

Evaluation of_classifier(const Group& group, const InferenceOptions& options, const EvalSets& sets,
                         const Runtime& runtime) {
  Strings given{sets.pairs.address, sets.imagenet_val, sets.imagenet_v2};
  std::erase(given, "");
  if (given.size() != 1 || !sets.zeroshot_data.empty() || !sets.clip_benchmark.empty() ||
      !sets.prompts.class_names.empty() || !sets.prompts.templates.empty()) {
    fail_usage("a classifier takes one of --val-data, --imagenet-val and --imagenet-v2, and no prompts");
  }
  PairsSpec data = sets.pairs;
  data.address = given[0];
  LoaderOptions loader = options.loader;
  if (!sets.has_pairs()) loader.pixel_mode = PixelMode::kRaw;  // As published scores read them.
  const std::shared_ptr<Classifier> model =
      load_classifier(resolve_classifier(options.model, options.changes), runtime);
  return [model,
          validator = std::make_shared<Validator>(data, model->config(), loader, group)](report::Findings& findings) {
    Json metrics = (*validator)(*model, &findings);
    log::info(accuracy_line(metrics));
    return metrics;
  };
}

}  // namespace

void evaluate(const Group& group, const InferenceOptions& options, const EvalSets& sets, const std::string& backend,
              const std::function<void(const Json&, const report::Findings&)>& take) {
  Runtime runtime;
  Evaluation evaluation;
  together(group, [&] {
    runtime = start_runtime(options.runtime, group.local_rank());
    evaluation = (names_classifier(options.model) ? of_classifier : of_clip)(group, options, sets, runtime);
  });
  connect_devices(group, runtime.device, backend);
  report::Findings findings;
  const Json metrics = evaluation(findings);
  if (group.is_rank0()) take(metrics, findings);
}

}  // namespace diptych
