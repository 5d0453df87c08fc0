#include "api/search.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "data/folders.h"
#include "data/samples.h"
#include "image/formats.h"
#include "report/contact_sheet.h"

namespace diptych::cli {
namespace {

// A name with a picture's ending is never taken for a text, so that a mistyped one is an error.
bool names_image(const std::string& word) {
  if (has_image_ending(word)) return true;
  if (!is_file(word)) return false;
  return format_of(map_file(word).bytes).has_value();
}

Term term_of(const std::string& word, bool is_subtracted) {
  if (trim(word).empty()) fail_usage("a query cannot be empty");
  if (names_image(word)) return {sample_of(word), is_subtracted};
  if (std::error_code ignored; fs::exists(word, ignored))
    log::warning("Looking for the text '", word, "', and not in the file or folder of that name");
  return {word, is_subtracted};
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
  Words words, added, subtracted;
  TableOptions table;
  Query query;
  OutputOptions output;
  Flags flags("search",
              "Prints the images that are most like a text or an image. Only new and changed files are embedded.",
              "diptych search --model ViT-B-32 --pretrained openai photos 'a dog on a beach' --html found.html");
  flags.section("Data");
  flags.add_list("IMAGES_AND_QUERY", words, "Image files, folders, tables or shards; and last a text or an image file");
  flags.add_repeated("--add", added, "A text or an image file to add to the query; may be repeated");
  flags.add_repeated("--subtract", subtracted, "A text or an image file to take from the query; may be repeated");
  add_table_flags(flags, table);
  add_output_flags(flags, output);
  flags.add("--top", query.top, "Images to print", kPositiveCount);
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_image_size_flag(flags, options.model, Flags::Arity::kOne);
  if (!flags.parse(arguments)) return;

  if (words.size() < 2 || trim(words.back()).empty())
    fail_usage("name the images and then what to look for, as in: photos 'a dog on a beach'");
  added.insert(added.begin(), words.back());
  words.pop_back();
  for (const std::string& word : added) query.terms.push_back(term_of(word, /*is_subtracted=*/false));
  for (const std::string& word : subtracted) query.terms.push_back(term_of(word, /*is_subtracted=*/true));
  options.model.needs_text = std::ranges::any_of(
      query.terms, [](const Term& term) { return std::holds_alternative<std::string>(term.text_or_image); });
  query.wants_pictures = !output.html.empty();
  const std::vector<std::unique_ptr<Source>> sources = open_images(words, table);
  const std::vector<Hit> hits = search_images({options, start_runtime(options.runtime)}, words, sources, query);
  print_hits(hits, output.form);
  report::ContactSheet sheet;
  for (const Hit& hit : hits) {
    if (hit.picture) sheet.add("", hit.score, *hit.picture, hit.image, string_printf("%.3f", hit.score));
  }
  if (query.wants_pictures)
    sheet.write(output.html, join(added, " + ") + (subtracted.empty() ? "" : " − " + join(subtracted, " − ")));
}

}  // namespace diptych::cli
