#include "api/labeller.h"
#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"

namespace diptych::cli {
namespace {

std::string as_row(const std::string& image, const std::vector<Guess>& guesses) {
  std::string row = as_cell(image);
  for (const Guess& guess : guesses)
    row += string_printf("\t%s\t%.4f", as_cell(guess.label).c_str(), guess.probability);
  return row;
}

std::string as_json(const std::string& image, const std::vector<Guess>& guesses) {
  Json labels = Json::array();
  for (const auto& [index, label, probability, logit] : guesses) {
    labels.push_back({{"label", label}, {"index", index}, {"probability", probability}, {"logit", logit}});
  }
  return as_line({{"image", image}, {"labels", labels}});
}

}  // namespace

void run_classify(std::span<const std::string> arguments) {
  InferenceOptions options;
  Words images;
  TableOptions table;
  int64_t top = 1;
  bool json = false;
  Flags flags("classify", "Prints the likeliest classes of each image, by a trained classifier.",
              "diptych classify --model timm/resnet50.a1_in1k --top 3 photos");
  flags.section("Data");
  flags.add_list("IMAGES", images, "Image files, folders, tables or shards");
  flags.add("--top", top, "Classes for each image", kPositiveCount);
  flags.add_switch("--json", json, "Print one JSON object a line");
  add_table_flags(flags, table);
  add_model_flags(flags, options.model, options.runtime, options.loader);
  add_image_size_flag(flags, options.model, Flags::Arity::kOne);
  add_crop_flag(flags, options.changes);
  if (!flags.parse(arguments)) return;

  if (images.empty()) fail_usage("name the images to classify");
  label_images(options, images, table, top, [&](const std::string& image, const std::vector<Guess>& guesses) {
    print_line((json ? as_json : as_row)(image, guesses));
  });
}

}  // namespace diptych::cli
