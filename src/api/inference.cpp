#include "api/inference.h"

#include "base/log.h"
#include "base/progress.h"
#include "data/samples.h"
#include "dist/agreement.h"
#include "dist/launch.h"
#include "eval/accuracy.h"
#include "eval/clip_benchmark.h"
#include "eval/evaluator.h"

namespace diptych {
namespace {

// One rank of some other job may be running this by itself.
constexpr double kSecondsToMeet = 60;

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
  connect_devices(group, model->parameters().runtime().device, backend);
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
  connect_devices(group, model->parameters().runtime().device, backend);
  Json metrics = (*validator)(*model);
  log::info(accuracy_line(metrics));
  return metrics;
}

}  // namespace

void share_job(LaunchOptions launch, const std::function<std::string()>& command,
               const std::function<void(const Group&)>& job) {
  launch.most_seconds_to_meet = kSecondsToMeet;
  bool is_shared = false;
  try {
    run_on_ranks(launch, [&](const Group& group) {
      std::string own;
      try {
        if (group.size() > 1) own = command();
      } catch (const Error& error) {
        own = error.what();  // The job will say so too, alone or with the others.
      }
      is_shared = !on_any_rank(group, from_lead(group, own) != own);
      if (is_shared) job(group);
    });
  } catch (const Error& error) {
    if (is_shared || launch.nproc > 1 || !launch.url.empty()) throw;
    log::own_warning("Working alone: ", error.what());
  }
  log::set_rank(0);
  if (!is_shared) job(Group());
}

void evaluate(const Group& group, const InferenceOptions& options, const EvalSets& sets, const std::string& backend,
              const std::function<void(const Json&)>& report) {
  bool is_classifier = false;
  together(group, [&] { is_classifier = names_classifier(options.model); });
  const Json metrics = (is_classifier ? evaluate_classifier : evaluate_clip)(group, options, sets, backend);
  if (group.is_lead()) report(metrics);
}

int64_t digest_of_model(const ResolvedModel& model, const Runtime& runtime, PixelMode pixel_mode) {
  std::string stamps;
  for (const fs::path& file : model.weight_files) stamps += stamp_of(file);
  return digest_of({DIPTYCH_VERSION, stamps, model.description.model_cfg.dump(),
                    preprocess_json(model.description.preprocess).dump(), to_name(kPrecisionNames, runtime.precision),
                    c10::DeviceTypeName(runtime.device.type()), pixel_mode == PixelMode::kRaw ? "raw" : "as seen"});
}

Faults for_each_image_batch(const std::vector<std::unique_ptr<Source>>& sources, LoaderOptions options,
                            const std::string& title, const std::function<void(const Batch&)>& take) {
  options.leaves_bad_out = true;
  Faults faults;
  for (const std::unique_ptr<Source>& source : sources) {
    Loader loader(*source, options);
    Progress progress(title, source->size().value_or(0), "images");
    int64_t done = 0;
    while (const std::optional<Batch> batch = loader.next()) {
      for (const std::string& fault : batch->faults) log::warning("Left out: ", faults.emplace_back(fault));
      if (batch->size() > 0) take(*batch);
      progress.set(done += batch->size());
    }
    if (done > 0) progress.finish();
  }
  return faults;
}

Image picture_in(const Batch& batch, int64_t i) {
  Image picture(batch.image_size.width, batch.image_size.height, ColorModel::kRgb);
  std::ranges::copy(batch.pixels.bytes.subspan(i * picture.pixels.size(), picture.pixels.size()),
                    picture.pixels.begin());
  return picture;
}

}  // namespace diptych
