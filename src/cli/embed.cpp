#include "api/cleaning/cleaning.h"
#include "api/jobs.h"
#include "cli/commands.h"
#include "cli/common_flags.h"

namespace diptych::cli {
namespace {

enum class EmbedFormat : uint8_t { kNpy, kClipRetrieval };
constexpr Names<EmbedFormat, 2> kEmbedFormatNames{
    {{"npy", EmbedFormat::kNpy}, {"clip-retrieval", EmbedFormat::kClipRetrieval}}};

void run_for_clip_retrieval(std::span<const std::string> arguments, const EmbedOptions& embed,
                            const LaunchOptions& launch) {
  if (embed.images.size() != 1 || !embed.texts.empty())
    fail_usage("--format clip-retrieval takes one source as --images, and embeds its captions too");
  if (embed.output.empty()) fail_usage("give --output a new or an empty folder");
  const CleaningOptions options{
      embed.inference, {.address = embed.images[0], .table = embed.table, .purpose = Purpose::kAny}, embed.output};
  share_job(
      launch, [&] { return join(arguments) + fs::absolute(embed.output).string(); },
      [&](const Group& group) { embed_for_clip_retrieval(group, options); });
}

}  // namespace

void run_embed(std::span<const std::string> arguments) {
  EmbedOptions options;
  InferenceOptions& inference = options.inference;
  std::string output;
  EmbedFormat format = EmbedFormat::kNpy;
  LaunchOptions launch;
  Flags flags("embed", "Writes unit-length float32 embeddings in input order, with their names beside them.",
              "diptych embed --model ViT-B-32 --pretrained laion2b_s34b_b79k --images photos --output photos.npy");
  flags.section("Data");
  flags.add_list("--images", options.images, "Image files, folders, tables or shards");
  flags.add("--output", output, "X.npy; the names go to X.txt");
  flags.add_choice("--format", format, kEmbedFormatNames, "With clip-retrieval, --output is a folder in its layout");
  add_texts_flags(flags, options.texts, options.table);
  add_model_flags(flags, inference.model, inference.runtime, inference.loader);
  add_size_flags(flags, inference.model);
  add_launch_flags(flags, launch, inference.runtime);
  if (!flags.parse(arguments)) return;

  options.output = output;
  inference.loader.stall_seconds = launch.stall_seconds;
  if (format == EmbedFormat::kClipRetrieval) {
    run_for_clip_retrieval(arguments, options, launch);
    return;
  }
  if (options.images.empty() == options.texts.empty()) fail_usage("give either --images or --texts");
  if (options.output.extension() != ".npy") fail_usage("give --output a file name that ends in .npy");
  options.backend = launch.backend;
  inference.model.needs_text = !options.texts.empty();
  share_job(
      launch, [&] { return join(arguments) + outline_of(options); },
      [&](const Group& group) { embed(group, options); });
}

}  // namespace diptych::cli
