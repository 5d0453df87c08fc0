#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/common_flags.h"

namespace diptych::cli {

void run_eval(std::span<const std::string> arguments) {
  InferenceOptions options;
  EvalSets sets;
  LaunchOptions launch;
  Flags flags("eval", "Prints zero-shot accuracy and retrieval metrics as one JSON object.",
              "diptych eval --model ViT-B-32 --pretrained laion2b_s34b_b79k --imagenet-val imagenet/val");
  flags.section("Data");
  flags.add("--zeroshot-data", sets.zeroshot_data, "Your own classes: class folders, or shards with .cls members");
  flags.add("--classnames", sets.prompts.class_names,
            "A file with one class name a line; by default the folders' names");
  flags.add("--templates", sets.prompts.templates,
            "A file with one prompt a line, {} for the name; by default ImageNet's");
  add_eval_flags(flags, sets);
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_launch_flags(flags, launch, options.runtime);
  if (!flags.parse(arguments)) return;

  if (!sets.has_zero_shot() && !sets.has_pairs()) fail_usage("give --imagenet-val, --zeroshot-data or --val-data");
  if (!sets.has_zero_shot() && !(sets.prompts.class_names.empty() && sets.prompts.templates.empty())) {
    fail_usage("--classnames and --templates need --zeroshot-data or --imagenet-val");
  }
  options.loader.stall_seconds = launch.stall_seconds;
  evaluate_on_ranks(launch, options, sets, join(arguments), [](const Json& metrics) {
    if (!(std::cout << metrics.dump() << '\n').flush()) fail("cannot write to standard output");
  });
}

}  // namespace diptych::cli
