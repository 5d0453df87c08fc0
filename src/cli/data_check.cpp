#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/common_flags.h"
#include "cli/output.h"
#include "data/collection.h"

namespace diptych::cli {
namespace {

constexpr size_t kMostListed = 20;

void print_row(const char* title, const std::string& text) {
  if (!text.empty()) print_line(string_printf("%-16s%s", title, as_cell(text).c_str()));
}

std::string as_counts(const Json& counts) {
  Words parts;
  for (const auto& item : counts.items())
    parts.push_back(concat(item.value().dump(), " ", item.key().empty() ? "with no ending" : item.key()));
  return join_some(parts, kMostListed);
}

std::string as_range(const Json& values, const char* unit) {
  if (values.is_null()) return {};
  return concat(values["min"].dump(), " to ", values["max"].dump(), " ", unit, ", median ", values["median"].dump());
}

void print_list(const char* title, const Json& entries, size_t most) {
  print_row(title, entries.empty() ? "none" : std::to_string(entries.size()));
  for (size_t i = 0; i < std::min(entries.size(), most); ++i)
    print_line("  " +
               as_cell(entries[i].is_array() ? join(entries[i].get<Words>(), " = ") : entries[i].get<std::string>()));
  if (entries.size() > most) print_line("  ... --json lists them all");
}

void print_findings(const Json& found) {
  print_row("Read as", found["kind"].get<std::string>());
  print_row("Usable", concat(counted(found["samples"].get<int64_t>(), "sample"), ", of ",
                             counted(found["images"].get<int64_t>(), "different image")));
  print_row("Formats", as_counts(found["formats"]));
  print_row("Width", as_range(found["width"], "pixels"));
  print_row("Height", as_range(found["height"], "pixels"));
  print_row("Captions",
            as_range(found["caption_tokens"], "tokens") +
                (found["captions_cut"] == 0 ? "" : concat("; ", found["captions_cut"].dump(), " would be cut at 77")));
  print_row("Classes", as_counts(found["classes"]));
  print_row("Not pictures", as_counts(found["other_files"]));
  print_list("Duplicates", found["duplicates"], kMostListed);
  print_list(found["classes"].empty() ? "No caption" : "No label", found["unannotated"], kMostListed);
  print_list("Bad", found["bad"], SIZE_MAX);
}

}  // namespace

void run_data_check(std::span<const std::string> arguments) {
  CollectionOptions options;
  bool json = false;
  Flags flags("data check",
              "Decodes a data set, and prints its counts, bad files, duplicates, caption lengths and image sizes. It "
              "takes shards too, and writes their counts beside them.",
              "diptych data check captions.csv --csv-img-key file --csv-caption-key text");
  add_collection_flags(flags, options);
  add_workers_flag(flags, options);
  flags.add_switch("--json", json, "Print one JSON object");
  if (!flags.parse(arguments)) return;

  if (options.address.empty()) fail_usage("name the table, the folder or the shards to check");
  const Json found = check_data(options);
  json ? print_line(as_line(found)) : print_findings(found);
  const size_t bad = found["bad"].size();
  if (bad > 0) fail(counted(bad, "file"), " of ", options.address, " cannot be read");
}

}  // namespace diptych::cli
