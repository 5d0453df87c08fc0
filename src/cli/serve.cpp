#include "serve/serve.h"

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "io/text_file.h"

namespace diptych::cli {
namespace {

// No flag takes the key itself, since every user of a machine can read command lines.
std::string read_api_key(const std::string& file) {
  const std::string origin = file.empty() ? "DIPTYCH_API_KEY" : file;
  const std::string key(trim(file.empty() ? environment(origin) : read_text_file(file)));
  if (key.empty() && (!file.empty() || std::getenv(origin.c_str()) != nullptr))  // NOLINT(concurrency-mt-unsafe)
    fail_usage(origin, " is empty, and must hold the API key");
  if (!std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; }))
    fail_usage(origin, " must hold only the API key, which is one word of ASCII");
  return key;
}

}  // namespace

void run_serve(std::span<const std::string> arguments) {
  serve::ServeOptions options;
  InferenceOptions& inference = options.inference;
  std::string key_file;
  Flags flags(
      "serve",
      "Answers OpenAI's /v1/embeddings for texts and images, and classifies. With images, it serves a page that "
      "searches them.",
      "diptych serve --model ViT-B-32 --pretrained openai photos");
  flags.section("Server");
  flags.add("--host", options.host, "The address to listen on. Any but loopback needs an API key");
  flags.add("--port", options.port, "0 takes a free one", {0, UINT16_MAX});
  flags.add("--api-key-file", key_file, "A file with the key that clients must send; or set DIPTYCH_API_KEY");
  flags.section("Data");
  flags.add_list("IMAGES", options.images, "Image files, folders, tables or shards to search");
  add_table_flags(flags, options.table);
  add_model_flags(flags, inference.model, inference.runtime, inference.loader);
  add_image_size_flag(flags, inference.model, Flags::Arity::kOne);
  add_crop_flag(flags, inference.changes);
  if (!flags.parse(arguments)) return;

  if (flags.was_given("--api-key-file") && key_file.empty()) fail_usage("--api-key-file needs a file");
  options.api_key = read_api_key(key_file);
  serve::run(options);
}

}  // namespace diptych::cli
