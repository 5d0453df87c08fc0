#include <iostream>
#include <nlohmann/json.hpp>

#include "api/jobs.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "cli/recipe.h"
#include "cli/train_flags.h"
#include "report/findings_page.h"
#include "train/train.h"

namespace diptych::cli {
namespace {

void print_metrics(const Json& metrics) {
  if (!(std::cout << as_line(metrics) << '\n').flush()) fail("cannot write to standard output");
}

void log_classes(const report::Predictions& set) {
  constexpr size_t kMostLogged = 20;
  const std::vector<report::ClassScore> scores = set.by_class();
  log::info(set.key, "top1 by class",
            scores.size() > kMostLogged ? concat(", the lowest ", kMostLogged, " of ", scores.size()) : "", ":");
  for (const report::ClassScore& score : std::span(scores).first(std::min(scores.size(), kMostLogged)))
    log::info(string_printf("  %5.1f%% of %-5ld ", 100 * score.accuracy(), score.samples),
              as_cell(set.classes.title(score.label)));
}

// A list, since two classes may have one name.
Json with_classes(Json metrics, const report::Findings& findings) {
  for (const report::Predictions& set : findings.sets) {
    for (const report::ClassScore& score : set.by_class()) {
      metrics[set.key + "by_class"].push_back({{"index", score.label},
                                               {"label", set.classes.title(score.label)},
                                               {"top1", score.accuracy()},
                                               {"num_samples", score.samples}});
    }
  }
  return metrics;
}

// A recipe is written in the flags of `train`, which evaluates once when it has nothing to train on.
void evaluate_recipe(std::span<const std::string> arguments) {
  Words words{"--logs", "none"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::optional<TrainOptions> options = read_train_flags(words);
  if (!options) return;
  options->data = {};
  options->schedule.epochs = 0;
  options->schedule.steps.reset();
  train(*options, print_metrics);
}

}  // namespace

void run_eval(std::span<const std::string> arguments) {
  std::string config = peek_recipe(arguments);
  if (!config.empty()) {
    evaluate_recipe(arguments);
    return;
  }
  InferenceOptions options;
  EvalSets sets;
  LaunchOptions launch;
  bool by_class = false;
  std::string html;
  Flags flags("eval",
              "Prints CLIP's zero-shot accuracy and retrieval metrics, or a classifier's accuracy, as one JSON object.",
              "diptych eval --model ViT-B-32 --pretrained laion2b_s34b_b79k --imagenet-val imagenet/val");
  flags.section("Data");
  flags.add("--zeroshot-data", sets.zeroshot_data,
            "Your own classes: class folders, a table of labels, or labelled shards");
  flags.add("--clip-benchmark", sets.clip_benchmark, "A folder in CLIP_benchmark's WebDataset layout");
  flags.add("--classnames", sets.prompts.class_names,
            "A file with one class name a line; by default the folders' names");
  flags.add("--templates", sets.prompts.templates,
            "A file with one prompt a line, {} for the name; by default ImageNet's");
  add_eval_flags(flags, sets);
  add_label_flag(flags, sets.pairs.table);
  flags.add("--config", config, "A recipe, such as b16_imagenet1k_valid; the other flags are then those of train");
  flags.section("Output");
  flags.add_switch("--by-class", by_class, "Add every class's accuracy to the JSON; the log has the lowest anyway");
  add_html_flag(flags, html, "Also write a page with the confusion matrix and the worst mistakes to this file");
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_size_flags(flags, options.model);
  add_crop_flag(flags, options.changes);
  add_launch_flags(flags, launch, options.runtime);
  if (!flags.parse(arguments)) return;

  const bool takes_prompts = sets.has_zero_shot() || !sets.clip_benchmark.empty();
  if (!takes_prompts && !sets.has_pairs())
    fail_usage("give --imagenet-val, --zeroshot-data, --val-data or --clip-benchmark");
  if (!takes_prompts && !(sets.prompts.class_names.empty() && sets.prompts.templates.empty())) {
    fail_usage("--classnames and --templates need --zeroshot-data or --imagenet-val");
  }
  options.loader.stall_seconds = launch.stall_seconds;
  sets.prompts.encoding = sets.pairs.table.encoding;
  const auto show = [&](const Json& metrics, const report::Findings& findings) {
    std::ranges::for_each(findings.sets, log_classes);
    print_metrics(by_class ? with_classes(metrics, findings) : metrics);
    const std::string& model = options.model.pretrained.empty() ? options.model.model : options.model.pretrained;
    if (!html.empty())
      report::write_findings_page(html, "Evaluation of " + model, metrics, findings, options.loader.pixel_mode);
  };
  share_job(
      launch, [&] { return join(arguments); },
      [&](const Group& group) { evaluate(group, options, sets, launch.backend, show); });
}

}  // namespace diptych::cli
