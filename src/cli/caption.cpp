#include <nlohmann/json.hpp>

#include "api/jobs.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"

namespace diptych::cli {

void run_caption(std::span<const std::string> arguments) {
  InferenceOptions options{.loader = {.batch_size = 16}};
  Words images;
  TableOptions table;
  SearchOptions search;
  bool json = false;
  Flags flags("caption", "Prints a caption for each image, by a CoCa model.",
              "diptych caption --model coca_ViT-B-32 --pretrained mscoco_finetuned_laion2b_s13b_b90k photos");
  flags.section("Data");
  flags.add_list("IMAGES", images, "Image files, folders, tables or shards");
  flags.add("--beams", search.beams, "Captions that the search keeps open; 1 is greedy", {1, 1000});
  flags.add("--max-tokens", search.max_tokens, "In a caption", kPositiveCount);
  flags.add_switch("--json", json, "Print one JSON object a line");
  add_table_flags(flags, table);
  add_model_flags(flags, options.model, options.runtime, options.loader);
  if (!flags.parse(arguments)) return;

  if (images.empty()) fail_usage("name the images to caption");
  const auto print = [&](const std::string& image, const std::string& caption) {
    print_line(json ? as_line({{"image", image}, {"caption", caption}}) : as_cell(image) + '\t' + as_cell(caption));
  };
  fail_if_any(caption_images(options, images, table, search, print));
}

}  // namespace diptych::cli
