#include <nlohmann/json.hpp>

#include "api/jobs.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "data/folders.h"
#include "report/contact_sheet.h"

namespace diptych::cli {
namespace {

// A name with a picture's ending is never taken for a text, so that a mistyped one is an error.
bool names_image(const std::string& word) {
  if (has_image_ending(word)) return true;
  if (!is_file(word)) return false;
  return format_of(map_file(word).bytes).has_value();
}

void print_hits(const std::vector<Hit>& hits, OutputOptions::Form form) {
  using enum OutputOptions::Form;
  if (form == kCsv) print_line("image,score");
  for (const Hit& hit : hits) {
    print_line(form == kJson  ? as_line({{"image", hit.image}, {"score", hit.score}})
               : form == kCsv ? as_csv_cell(hit.image) + string_printf(",%.6f", hit.score)
                              : as_cell(hit.image) + string_printf("\t%.4f", hit.score));
  }
}

}  // namespace

void run_search(std::span<const std::string> arguments) {
  InferenceOptions options;
  Words words;
  TableOptions table;
  Query query;
  OutputOptions output;
  Flags flags("search",
              "Prints the images that are most like a text or an image. Only new and changed files are embedded.",
              "diptych search --model ViT-B-32 --pretrained openai photos 'a dog on a beach' --html found.html");
  flags.section("Data");
  flags.add_list("IMAGES_AND_QUERY", words, "Image files, folders, tables or shards; and last a text or an image file");
  add_table_flags(flags, table);
  add_output_flags(flags, output);
  flags.add("--top", query.top, "Images to print", kPositiveCount);
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_image_size_flag(flags, options.model, Flags::Arity::kOne);
  if (!flags.parse(arguments)) return;

  if (words.size() < 2 || trim(words.back()).empty())
    fail_usage("name the images and then what to look for, as in: photos 'a dog on a beach'");
  query.text_or_path = words.back();
  query.is_image = names_image(words.back());
  options.model.needs_text = !query.is_image;
  if (std::error_code ignored; !query.is_image && fs::exists(words.back(), ignored))
    log::warning("Looking for the text '", words.back(), "', and not in the file or folder of that name");
  query.wants_pictures = !output.html.empty();
  words.pop_back();
  const std::vector<Hit> hits = search_images(options, words, table, query);
  print_hits(hits, output.form);
  report::ContactSheet sheet;
  for (const Hit& hit : hits) {
    if (hit.picture) sheet.add("", hit.score, *hit.picture, hit.image, string_printf("%.3f", hit.score));
  }
  if (query.wants_pictures) sheet.write(output.html, query.text_or_path);
}

}  // namespace diptych::cli
