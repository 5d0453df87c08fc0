#include "api/inference.h"

#include <ATen/core/grad_mode.h>

#include "api/embedding_writer.h"
#include "base/log.h"
#include "base/progress.h"
#include "dist/agreement.h"
#include "dist/launch.h"
#include "eval/accuracy.h"
#include "eval/evaluator.h"
#include "io/text_file.h"

namespace diptych {
namespace {

// One rank of some other job may be running this by itself.
constexpr double kSecondsToMeet = 60;

std::unique_ptr<Clip> load(const InferenceOptions& options, const Group& group = {}) {
  const Runtime runtime = start_runtime(options.runtime, group.local_rank());
  return load_clip(resolve_model(options.model), runtime);
}

Json evaluate_clip(const Group& group, const InferenceOptions& options, const EvalSets& sets,
                   const std::string& backend) {
  std::unique_ptr<Evaluator> evaluator;
  std::unique_ptr<Clip> model;
  together(group, [&] {
    if (options.changes.crop_fraction) fail_usage("--crop-pct is for classifiers");
    evaluator = std::make_unique<Evaluator>(sets, options.loader, group);
    model = load(options, group);
  });
  connect_devices(group, model->parameters().runtime().device, backend);
  return evaluator->everything(*model, /*epoch=*/0);
}

Json evaluate_classifier(const Group& group, const InferenceOptions& options, const EvalSets& sets,
                         const std::string& backend) {
  std::unique_ptr<Validator> validator;
  std::unique_ptr<Classifier> model;
  together(group, [&] {
    Strings given{sets.pairs.address, sets.imagenet_val, sets.imagenet_v2};
    std::erase(given, "");
    if (given.size() != 1 || !sets.zeroshot_data.empty() || !sets.prompts.class_names.empty() ||
        !sets.prompts.templates.empty()) {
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

void evaluate_on_ranks(LaunchOptions launch, const InferenceOptions& options, const EvalSets& sets,
                       const std::string& command, const std::function<void(const Json&)>& report) {
  const auto evaluate = [&](const Group& group) {
    bool is_classifier = false;
    together(group, [&] { is_classifier = names_classifier(options.model); });
    const Json metrics = (is_classifier ? evaluate_classifier : evaluate_clip)(group, options, sets, launch.backend);
    if (group.is_lead()) report(metrics);
  };
  launch.most_seconds_to_meet = kSecondsToMeet;
  bool is_shared = false;
  try {
    run_on_ranks(launch, [&](const Group& group) {
      is_shared = !on_any_rank(group, from_lead(group, command) != command);
      if (is_shared) evaluate(group);
    });
  } catch (const Error& error) {
    if (is_shared || launch.nproc > 1 || !launch.url.empty()) throw;
    log::own_warning("Evaluating alone: ", error.what());
  }
  log::set_rank(0);
  if (!is_shared) evaluate(Group());
}

void for_each_image_batch(const std::vector<std::unique_ptr<Source>>& sources, const LoaderOptions& options,
                          const std::string& title, const std::function<void(const Batch&)>& take) {
  for (const std::unique_ptr<Source>& source : sources) {
    Loader loader(*source, options);
    Progress progress(title, source->size().value_or(0), "images");
    for (int64_t done = 0; const std::optional<Batch> batch = loader.next();) {
      take(*batch);
      progress.set(done += batch->size());
    }
    progress.finish();
  }
}

void embed_images(const InferenceOptions& options, const std::vector<std::string>& addresses, const TableOptions& table,
                  const fs::path& output) {
  const std::vector<std::unique_ptr<Source>> sources = open_images(addresses, table);
  const std::unique_ptr<Clip> model = load(options);
  const at::NoGradGuard no_grad;
  EmbeddingWriter writer(output, model->description().config.embed_dim);
  for_each_image_batch(sources, model->feeding(options.loader), "Embedding",
                       [&](const Batch& batch) { writer.append(model->encode_images(batch), batch.names); });
  writer.commit();
}

void embed_texts(const InferenceOptions& options, const fs::path& lines, const fs::path& output) {
  const std::vector<std::string> texts = read_lines(lines);
  if (texts.empty()) fail(lines.string(), " is empty");
  const std::unique_ptr<Clip> model = load(options);
  const at::NoGradGuard no_grad;
  EmbeddingWriter writer(output, model->description().config.embed_dim, /*input=*/lines);
  Progress progress("Embedding", std::ssize(texts), "texts");
  for (std::span rest(texts); !rest.empty();) {
    const std::span batch = rest.first(std::min<size_t>(rest.size(), options.loader.batch_size));
    writer.append(model->encode_texts(model->tokenizer().encode(batch)), batch);
    rest = rest.subspan(batch.size());
    progress.set(std::ssize(texts) - std::ssize(rest));
  }
  progress.finish();
  writer.commit();
}

}  // namespace diptych
