#include "data/tables/table.h"

#include <utf8proc.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/unicode.h"
#include "data/indexed_source.h"
#include "data/tables/records.h"
#include "io/text_file.h"

namespace diptych {
namespace {

// Looking for every file of a large table would hold the start up for hours on a network file system.
constexpr size_t kRowsCheckedAtStart = 100'000;
constexpr size_t kNamesListed = 5;

struct Row {
  int64_t line;
  std::string image;
  std::string caption;
};

std::vector<Row> read_rows(std::string_view text, const TableOptions& options, const std::string& table,
                           bool has_labels) {
  const std::string what = has_labels ? "label" : "caption";
  const Column second = has_labels ? Column{options.label_column, "--csv-label-key"}
                                   : Column{options.caption_column, "--csv-caption-key"};
  std::vector<Row> rows;
  std::vector<std::string> uncaptioned;
  read_records(text, options.separator, {{options.image_column, "--csv-img-key"}, second},
               [&](int64_t line, Fields fields) {
                 if (trim(fields[0]).empty() && !options.keeps_flawed_rows) fail("line ", line, " names no image");
                 if (trim(fields[1]).empty() && !options.keeps_flawed_rows) {
                   uncaptioned.push_back(std::to_string(line));
                 } else {
                   rows.push_back({line, std::string(trim(fields[0])), std::move(fields[1])});
                 }
               });
  if (rows.empty()) fail(uncaptioned.empty() ? "the table has no rows" : "no row has a " + what);
  if (!uncaptioned.empty()) {
    log::warning(table, ": left out ", uncaptioned.size(), " of ", rows.size() + uncaptioned.size(),
                 " rows for their empty ", what, " (line ", join_some(uncaptioned, kNamesListed), ")");
  }
  return rows;
}

// Windows writes backslashes, and macOS stores accents apart from their letters.
std::string spelling_on_disk(const fs::path& base, const std::string& name) {
  if ((is_ascii(name) && name.find('\\') == std::string::npos) || is_file(base / name)) return name;
  std::string slashed = replace_all(name, "\\", "/");
  if (is_file(base / slashed)) return slashed;
  for (const auto normalise : {utf8proc_NFC, utf8proc_NFD}) {
    const std::unique_ptr<void, decltype(&std::free)> normal(
        normalise(reinterpret_cast<const utf8proc_uint8_t*>(slashed.c_str())), std::free);
    if (const auto* other = static_cast<const char*>(normal.get()); other != nullptr && is_file(base / other))
      return other;
  }
  return name;
}

struct Base {
  fs::path folder;  // That relative paths start from.
  std::vector<std::string> missing;
};

bool is_under(const fs::path& folder, const Row& row) { return is_file(folder / spelling_on_disk(folder, row.image)); }

Base try_base(std::span<const Row> rows, const fs::path& folder) {
  Base base{folder};
  for (const Row& row : rows.first(std::min(rows.size(), kRowsCheckedAtStart))) {
    if (!is_under(folder, row)) base.missing.push_back(concat(row.image, " (line ", row.line, ")"));
  }
  return base;
}

Base locate_images(std::span<const Row> rows, const fs::path& table_folder) {
  Base here = try_base(rows, {});
  if (here.missing.empty()) return here;
  Base beside = try_base(rows, table_folder);
  return beside.missing.size() < here.missing.size() ? std::move(beside) : std::move(here);
}

// Where `locate_images` finds every image, this gives the same folder: the first row that is not in both decides.
Base locate_images_unchecked(std::span<const Row> rows, const fs::path& table_folder) {
  std::error_code ignored;
  if (!table_folder.empty() && !fs::equivalent(".", table_folder, ignored)) {
    for (const Row& row : rows.first(std::min(rows.size(), kRowsCheckedAtStart))) {
      if (row.image.starts_with('/')) continue;
      if (!is_under({}, row)) return try_base(rows.first(1), table_folder);
      if (!is_under(table_folder, row)) break;
    }
  }
  return try_base(rows.first(1), {});
}

}  // namespace

bool has_table_ending(const fs::path& path) {
  const std::string ending = ascii_lower(path.extension().string());
  return ending == ".csv" || ending == ".tsv" || ending == ".jsonl" || ending == ".ndjson";
}

std::unique_ptr<Source> open_table(const fs::path& path, const TableOptions& options, Annotation annotation) {
  const std::string table = path.string();
  const std::string text = read_text_file(path, options.encoding);
  std::vector<Row> rows =
      in_context(table, [&] { return read_rows(text, options, table, annotation == Annotation::kLabel); });
  const Base base = (options.checks_files ? locate_images : locate_images_unchecked)(rows, path.parent_path());
  if (!base.missing.empty() && !options.keeps_flawed_rows) {
    fail(table, ": cannot find ", join_some(base.missing, kNamesListed),
         " from the working directory or the table's folder");
  }
  const int64_t size = std::ssize(rows);
  const bool may_be_flawed = !base.missing.empty();
  return indexed_source(size, [table, may_be_flawed, folder = base.folder, rows = std::move(rows)](int64_t i) {
    const Row& row = rows[i];
    const std::string origin = concat(table, " line ", row.line);
    if (row.image.empty()) return Sample{.read_error = origin + " names no image"};
    const std::string name = spelling_on_disk(folder, row.image);
    if (may_be_flawed && is_special_file(folder / name))
      return Sample{.read_error = concat(origin, ": ", name, " is not a regular file")};
    return Sample{.name = name, .origin = origin, .image = FileRange{.path = folder / name}, .caption = row.caption};
  });
}

}  // namespace diptych
