#include "data/table.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "data/csv.h"
#include "data/indexed_source.h"
#include "io/text_file.h"

namespace diptych {
namespace {

// Looking for every file of a large table would hold the start up for hours on a network file system.
constexpr size_t kRowsCheckedAtStart = 100'000;
constexpr size_t kNamesListed = 5;

using Fields = std::vector<std::string>;

struct Row {
  int64_t line;
  std::string image;
  std::string caption;
};

// An exact match wins over one that ignores case and surrounding spaces.
std::optional<size_t> find_column(const Fields& header, const std::string& name) {
  auto found = std::ranges::find(header, name);
  if (found == header.end()) {
    found =
        std::ranges::find(header, ascii_lower(name), [](const std::string& title) { return ascii_lower(trim(title)); });
  }
  if (found == header.end()) return std::nullopt;
  return found - header.begin();
}

// The one that splits the header into the most columns, preferring any that yields the image column.
char detect_separator(std::string_view text, const TableOptions& options) {
  return std::ranges::max({'\t', ',', ';', '|'}, {}, [&](char separator) {
    const Fields header = CsvReader(text, separator).next().value_or(Fields{});
    return std::pair(find_column(header, options.image_column).has_value(), header.size());
  });
}

std::vector<Row> read_rows(std::string_view text, const TableOptions& options, const std::string& table,
                           bool has_labels) {
  const std::string what = has_labels ? "label" : "caption";
  CsvReader reader(text, options.separator ? *options.separator : detect_separator(text, options));
  const std::optional<Fields> header = reader.next();
  if (!header) fail("the table is empty");
  const auto column = [&](const std::string& name, const char* flag) {
    const std::optional<size_t> index = find_column(*header, name);
    if (!index)
      fail("there is no column '", name, "' (found: ", join_some(*header, 20), "). Name one with ", flag, ".");
    return *index;
  };
  const size_t image = column(options.image_column, "--csv-img-key");
  const size_t caption = has_labels ? column(options.label_column, "--csv-label-key")
                                    : column(options.caption_column, "--csv-caption-key");

  std::vector<Row> rows;
  std::vector<std::string> uncaptioned;
  while (std::optional<Fields> fields = reader.next()) {
    while (fields->size() > header->size() && trim(fields->back()).empty()) fields->pop_back();
    if (fields->size() > header->size()) {
      fail("line ", reader.line(), " has ", fields->size(), " fields and the header has ", header->size(),
           ". Quote fields that hold the separator.");
    }
    fields->resize(header->size());
    if (trim((*fields)[image]).empty()) fail("line ", reader.line(), " names no image");
    if (trim((*fields)[caption]).empty()) {
      uncaptioned.push_back(std::to_string(reader.line()));
    } else {
      rows.push_back({reader.line(), std::string(trim((*fields)[image])), (*fields)[caption]});
    }
  }
  if (rows.empty()) fail(uncaptioned.empty() ? "the table has no rows" : "no row has a " + what);
  if (!uncaptioned.empty()) {
    log::warning(table, ": left out ", uncaptioned.size(), " of ", rows.size() + uncaptioned.size(),
                 " rows for their empty ", what, " (line ", join_some(uncaptioned, kNamesListed), ")");
  }
  return rows;
}

std::vector<std::string> missing_images(std::span<const Row> rows, const fs::path& base) {
  std::vector<std::string> missing;
  for (const Row& row : rows.first(std::min(rows.size(), kRowsCheckedAtStart))) {
    if (std::error_code ignored; !fs::is_regular_file(base / row.image, ignored)) {
      missing.push_back(concat(row.image, " (line ", row.line, ")"));
    }
  }
  return missing;
}

// The folder that relative paths start from.
fs::path locate_images(std::span<const Row> rows, const fs::path& table_folder) {
  std::vector<std::string> missing = missing_images(rows, {});
  if (missing.empty()) return {};
  const std::vector<std::string> missing_beside_table = missing_images(rows, table_folder);
  if (missing_beside_table.empty()) return table_folder;
  if (missing_beside_table.size() < missing.size()) missing = missing_beside_table;
  fail("cannot find ", join_some(missing, kNamesListed), " from the working directory or the table's folder");
}

}  // namespace

std::unique_ptr<Source> open_table(const fs::path& path, const TableOptions& options, Annotation annotation) {
  const std::string table = path.string();
  const std::string text = read_text_file(path);
  std::vector<Row> rows =
      in_context(table, [&] { return read_rows(text, options, table, annotation == Annotation::kLabel); });
  const fs::path base = in_context(table, [&] { return locate_images(rows, path.parent_path()); });
  const int64_t size = std::ssize(rows);
  return indexed_source(size, [table, base, rows = std::move(rows)](int64_t i) {
    const Row& row = rows[i];
    return Sample{.name = row.image,
                  .origin = concat(table, " line ", row.line),
                  .image = FileRange{.path = base / row.image},
                  .caption = row.caption};
  });
}

}  // namespace diptych
