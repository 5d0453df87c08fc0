#include <iostream>

#include "api/jobs.h"
#include "cli/commands.h"
#include "cli/common_flags.h"

namespace diptych::cli {

void run_models(std::span<const std::string> arguments) {
  InferenceOptions options{.loader = {.batch_size = 32}};
  bool profile = false;
  Flags flags("models", "Lists the catalogue with parameters and GFLOPs, or describes one model.",
              "diptych models ViT-B-32 --profile");
  flags.section("Model");
  flags.add("NAME", options.model.model, "A name such as ViT-B-32, a config .json, local-dir:PATH or hf-hub:REPO");
  flags.add_switch("--profile", profile, "Show where the time of a training step goes");
  add_runtime_flags(flags, options.runtime, options.loader);
  if (!flags.parse(arguments)) return;

  if (profile && options.model.model.empty())
    fail_usage("--profile needs a model, as in `diptych models ViT-B-32 --profile`");
  for (const char* flag : {"--device", "--precision", "--batch-size", "--threads"}) {
    if (!profile && flags.was_given(flag)) fail_usage(flag, " needs --profile");
  }
  if (options.model.model.empty()) {
    print_catalogue(std::cout);
    return;
  }
  print_model(std::cout, options.model);
  if (profile) print_profile(std::cout, options);
}

}  // namespace diptych::cli
