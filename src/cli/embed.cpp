#include "cli/commands.h"
#include "cli/common_flags.h"

namespace diptych::cli {

void run_embed(std::span<const std::string> arguments) {
  InferenceOptions options;
  Words images;
  std::string texts;
  std::string output;
  TableOptions table;
  Flags flags("embed", "Writes unit-length float32 embeddings in input order, with their names beside them.",
              "diptych embed --model ViT-B-32 --pretrained laion2b_s34b_b79k --images photos --output photos.npy");
  flags.section("Data");
  flags.add_list("--images", images, "Image files, folders, tables or shards");
  flags.add("--texts", texts, "A file with one text a line; - is standard input");
  flags.add("--output", output, "X.npy; the names go to X.txt");
  add_table_flags(flags, table);
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_size_flags(flags, options.model);
  if (!flags.parse(arguments)) return;

  if (images.empty() == texts.empty()) fail_usage("give either --images or --texts");
  if (fs::path(output).extension() != ".npy") fail_usage("give --output a file name that ends in .npy");
  if (texts.empty()) {
    embed_images(options, images, table, output);
  } else {
    embed_texts(options, texts, output);
  }
}

}  // namespace diptych::cli
