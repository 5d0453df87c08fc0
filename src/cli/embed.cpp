#include "api/jobs.h"
#include "cli/commands.h"
#include "cli/common_flags.h"

namespace diptych::cli {

void run_embed(std::span<const std::string> arguments) {
  EmbedOptions options;
  InferenceOptions& inference = options.inference;
  std::string output;
  LaunchOptions launch;
  Flags flags("embed", "Writes unit-length float32 embeddings in input order, with their names beside them.",
              "diptych embed --model ViT-B-32 --pretrained laion2b_s34b_b79k --images photos --output photos.npy");
  flags.section("Data");
  flags.add_list("--images", options.images, "Image files, folders, tables or shards");
  flags.add("--output", output, "X.npy; the names go to X.txt");
  add_texts_flags(flags, options.texts, options.table);
  add_model_flags(flags, inference.model, inference.runtime, inference.loader);
  add_size_flags(flags, inference.model);
  add_launch_flags(flags, launch, inference.runtime);
  if (!flags.parse(arguments)) return;

  if (options.images.empty() == options.texts.empty()) fail_usage("give either --images or --texts");
  options.output = output;
  if (options.output.extension() != ".npy") fail_usage("give --output a file name that ends in .npy");
  options.backend = launch.backend;
  inference.model.needs_text = !options.texts.empty();
  inference.loader.stall_seconds = launch.stall_seconds;
  share_job(
      launch, [&] { return join(arguments) + outline_of(options); },
      [&](const Group& group) { embed(group, options); });
}

}  // namespace diptych::cli
