#include "api/cleaning/cleaning.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"

namespace diptych::cli {
namespace {

// Adds the flags that both commands have, and runs `job` on the ranks.
void run_cleaning(std::span<const std::string> arguments, Flags& flags, CleaningOptions& options, const char* page,
                  const std::function<void(const Group&)>& job) {
  InferenceOptions& inference = options.inference;
  LaunchOptions launch;
  flags.section("Output");
  flags.add("--output", options.output, "X.csv or X.parquet");
  add_html_flag(flags, options.html, page);
  add_model_flags(flags, inference.model, inference.runtime, inference.loader);
  add_image_size_flag(flags, inference.model, Flags::Arity::kOne);
  add_launch_flags(flags, launch, inference.runtime);
  if (!flags.parse(arguments)) return;

  if (options.input.address.empty()) fail_usage("name the table, the folder or the shards to read");
  if (options.output.empty()) fail_usage("give --output");
  inference.loader.stall_seconds = launch.stall_seconds;
  share_job(launch, [&] { return join(arguments) + fs::absolute(options.output).string(); }, job);
}

}  // namespace

void run_data_score(std::span<const std::string> arguments) {
  CleaningOptions options;
  PromptFiles prompts;
  Flags flags(
      "data score",
      "Writes the cosine of each image and its caption, or the probability of its label. `data pack` filters by it.",
      "diptych data score pairs.csv --model ViT-B-32 --pretrained openai --output scores.csv --html scores.html");
  add_collection_flags(flags, options.input);
  flags.add("--classnames", prompts.class_names,
            "For labels: a file with one class name a line; by default the data's");
  flags.add("--templates", prompts.templates, "A file with one prompt a line, {} for the name; by default ImageNet's");
  run_cleaning(arguments, flags, options, "Also write a page with the distribution and samples of each band",
               [&](const Group& group) {
                 prompts.encoding = options.input.table.encoding;
                 score_data(group, options, prompts);
               });
}

void run_data_duplicates(std::span<const std::string> arguments) {
  CleaningOptions options;
  DuplicateOptions duplicates;
  options.inference.model.needs_text = false;
  Flags flags("data duplicates",
              "Writes the groups of images that are copies of each other, though resized or compressed again. SRC may "
              "also be an .npy file from `embed`.",
              "diptych data duplicates train.csv --against val.csv --model ViT-B-32 --pretrained openai --output "
              "duplicates.csv");
  add_source_flags(flags, options.input);
  flags.add("--against", duplicates.against, "Another set to look for copies in, such as that for validation");
  flags.add(
      "--threshold", duplicates.threshold,
      "Group images whose embeddings have this cosine, whatever their pixels. It finds crops and similar shots too",
      {0, 1});
  run_cleaning(arguments, flags, options, "Also write a page that shows the groups",
               [&](const Group& group) { find_duplicates(group, options, duplicates); });
}

}  // namespace diptych::cli
