#include <nlohmann/json.hpp>

#include "api/labeller.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "data/tables/lists.h"
#include "report/contact_sheet.h"

namespace diptych::cli {
namespace {

std::string as_row(const std::string& image, const std::vector<Guess>& guesses) {
  std::string row = as_cell(image);
  for (const Guess& guess : guesses)
    row += string_printf("\t%s\t%.4f", as_cell(guess.label).c_str(), guess.probability);
  return row;
}

std::string as_json(const std::string& image, const std::vector<Guess>& guesses) {
  return as_line({{"image", image}, {"labels", guesses_json(guesses)}});
}

std::string as_csv(const std::string& image, const std::vector<Guess>& guesses) {
  Words rows;
  for (const Guess& guess : guesses)
    rows.push_back(
        concat(as_csv_cell(image), ',', as_csv_cell(guess.label), string_printf(",%.6f", guess.probability)));
  return join(rows, "\n");
}

std::string as_note(const std::vector<Guess>& guesses) {
  Words parts;
  for (const Guess& guess : guesses) parts.push_back(guess.label + string_printf(" %.0f%%", 100 * guess.probability));
  return join(parts);
}

Words checked_labels(const std::string& given, const std::string& encoding) {
  const Words labels = read_labels(given, encoding);
  if (labels.size() < 2)
    fail_usage("--labels needs two or more, as in cat,dog, or a file that has them. It was given '", given, "'.");
  if (const std::string fault = fault_of_labels(labels); !fault.empty()) fail_usage("--labels ", fault);
  return labels;
}

}  // namespace

void run_classify(std::span<const std::string> arguments) {
  InferenceOptions options;
  Words images;
  std::string labels;
  TableOptions table;
  LabelOptions labelling;
  OutputOptions output;
  Flags flags("classify",
              "Prints the likeliest classes of each image: your labels for a CLIP model, or a classifier's.",
              "diptych classify --model ViT-B-32 --pretrained openai --labels cat,dog,horse photos");
  flags.section("Data");
  flags.add_list("IMAGES", images, "Image files, folders, tables or shards");
  flags.add("--labels", labels, "For a CLIP model: names with commas between them, or a file with one a line");
  flags.add("--templates", labelling.templates,
            "A file with one prompt a line, {} for the name; by default ImageNet's");
  add_table_flags(flags, table);
  add_output_flags(flags, output);
  flags.add("--top", labelling.top, "Classes for each image", kPositiveCount);
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_image_size_flag(flags, options.model, Flags::Arity::kOne);
  add_crop_flag(flags, options.changes);
  if (!flags.parse(arguments)) return;

  if (images.empty()) fail_usage("name the images to classify");
  if (flags.was_given("--labels")) labelling.labels = checked_labels(labels, table.encoding);
  if (labels.empty() && !labelling.templates.empty()) fail_usage("--templates needs --labels");
  using enum OutputOptions::Form;
  const auto format = output.form == kJson ? as_json : output.form == kCsv ? as_csv : as_row;
  std::string header = output.form == kCsv ? "image,label,probability\n" : "";
  report::ContactSheet sheet;
  labelling.wants_pictures = !output.html.empty();
  const Faults faults = label_images(
      options, images, table, labelling,
      [&](const std::string& name, const std::optional<Image>& picture, const std::vector<Guess>& guesses) {
        print_line(std::exchange(header, "") + format(name, guesses));
        if (picture) sheet.add(guesses[0].label, guesses[0].probability, *picture, name, as_note(guesses));
      });
  if (!output.html.empty()) sheet.write(output.html, "Labels of " + join_some(images, 3));
  fail_if_any(faults);
}

}  // namespace diptych::cli
