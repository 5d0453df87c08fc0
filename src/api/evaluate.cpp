#include "api/jobs.h"
#include "base/log.h"
#include "dist/agreement.h"
#include "eval/accuracy.h"
#include "eval/clip_benchmark.h"
#include "eval/evaluator.h"
#include "pretrained/load.h"

namespace diptych {
namespace {

Json evaluate_clip(const Group& group, const InferenceOptions& options, const EvalSets& sets,
                   const std::string& backend) {
  std::unique_ptr<Evaluator> evaluator;
  std::unique_ptr<ClipBenchmark> benchmark;
  std::unique_ptr<Clip> model;
  together(group, [&] {
    if (options.changes.crop_fraction) fail_usage("--crop-pct is for classifiers");
    evaluator = std::make_unique<Evaluator>(sets, options.loader, group);
    if (!sets.clip_benchmark.empty()) benchmark = std::make_unique<ClipBenchmark>(sets.clip_benchmark, sets.prompts);
    const Runtime runtime = start_runtime(options.runtime, group.local_rank());
    model = load_clip(resolve_model(options.model), runtime);
  });
  connect_devices(group, model->runtime().device, backend);
  Json metrics = evaluator->everything(*model, /*epoch=*/0);
  if (benchmark) metrics.update((*benchmark)(*model, options.loader, group));
  return metrics;
}

Json evaluate_classifier(const Group& group, const InferenceOptions& options, const EvalSets& sets,
                         const std::string& backend) {
  std::unique_ptr<Validator> validator;
  std::unique_ptr<Classifier> model;
  together(group, [&] {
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
    const Runtime runtime = start_runtime(options.runtime, group.local_rank());
    model = load_classifier(resolve_classifier(options.model, options.changes), runtime);
    validator = std::make_unique<Validator>(data, model->config(), loader, group);
  });
  connect_devices(group, model->runtime().device, backend);
  Json metrics = (*validator)(*model);
  log::info(accuracy_line(metrics));
  return metrics;
}

}  // namespace

void evaluate(const Group& group, const InferenceOptions& options, const EvalSets& sets, const std::string& backend,
              const std::function<void(const Json&)>& report) {
  bool is_classifier = false;
  together(group, [&] { is_classifier = names_classifier(options.model); });
  const Json metrics = (is_classifier ? evaluate_classifier : evaluate_clip)(group, options, sets, backend);
  if (group.is_rank0()) report(metrics);
}

}  // namespace diptych
