#include "data/tables/table.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/unicode.h"
#include "data/folders.h"
#include "data/indexed_source.h"
#include "data/samples.h"

namespace diptych {
namespace {

// Looking for every file of a large table would hold the start up for hours on a network file system.
constexpr size_t kRowsCheckedAtStart = 100'000;
constexpr size_t kNamesListed = 5;

struct Row {
  Place place;
  std::string image;
  std::string caption;
};

std::vector<Row> read_rows(const std::string& table, const Tables& tables, const TableOptions& options,
                           Annotation annotation) {
  const std::string what = annotation == Annotation::kLabel ? "label" : "caption";
  std::vector<Row> rows;
  std::vector<std::string> uncaptioned;
  const char* unit = "";
  const auto take = [&](Place place, Strings fields) {
    const std::string_view image = trim(fields[0]);
    unit = place.unit;
    if (!tables.only_within.empty() && !fs::path(image).lexically_normal().string().starts_with(tables.only_within))
      return;
    if (image.empty() && !options.keeps_flawed_rows) fail(place.text(), " names no image");
    if (annotation == Annotation::kNone) {
      rows.push_back({place, std::string(image)});
    } else if (trim(fields[1]).empty() && !options.keeps_flawed_rows) {
      uncaptioned.push_back(std::to_string(place.number));
    } else {
      rows.push_back({place, std::string(image), std::move(fields[1])});
    }
  };
  read_table({columns_for(options, annotation), options.separator, tables.split, table}, options.encoding, take);
  if (rows.empty()) fail(table, uncaptioned.empty() ? ": the table has no rows" : ": no row has a " + what);
  if (!uncaptioned.empty()) {
    log::warning(table, ": left out ", uncaptioned.size(), " of ", rows.size() + uncaptioned.size(),
                 " rows for their empty ", what, " (", unit, " ", join_some(uncaptioned, kNamesListed), ")");
  }
  return rows;
}

// Windows writes backslashes, and macOS stores accents apart from their letters.
std::string spelling_on_disk(const fs::path& base, const std::string& name) {
  if ((is_ascii(name) && name.find('\\') == std::string::npos) || is_file(base / name)) return name;
  std::string slashed = replace_all(name, "\\", "/");
  if (is_file(base / slashed)) return slashed;
  for (const Accents accents : {Accents::kComposed, Accents::kApart}) {
    if (std::string other = normalised(slashed, accents); is_file(base / other)) return other;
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
    if (!is_under(folder, row)) base.missing.push_back(concat(row.image, " (", row.place.text(), ")"));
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

// COCO unpacks into annotations/captions_val2017.json and val2017/. Empty unless the first image is in such a place.
fs::path usual_folder_of_json(const Row& first, const fs::path& table) {
  if (ascii_lower(table.extension().string()) != ".json" || is_under({}, first) || is_under(table.parent_path(), first))
    return {};
  const std::string stem = table.stem(), part = stem.substr(stem.rfind('_') + 1);
  for (const fs::path& root : {table.parent_path(), table.parent_path() / ".."}) {
    for (const fs::path& folder : {root / part, root / "images" / part, root / "images", root / ""}) {
      if (is_under(folder, first)) return folder;
    }
  }
  return {};
}

struct TableFile {
  TableFile(const std::string& file, const Tables& tables, const TableOptions& options, Annotation annotation)
      : name(file), is_metadata(tables.are_metadata), rows(read_rows(file, tables, options, annotation)) {
    const fs::path beside = fs::path(file).parent_path();
    fs::path given =
        options.image_folder.empty() ? usual_folder_of_json(rows[0], file) : fs::path(options.image_folder);
    if (is_metadata) given = beside;
    const std::span<const Row> checked = std::span(rows).first(options.checks_files ? rows.size() : 1);
    base = !given.empty() ? try_base(checked, given)
                          : (options.checks_files ? locate_images : locate_images_unchecked)(rows, beside);
    if (base.missing.empty() || options.keeps_flawed_rows) return;
    fail(file, ": cannot find ", join_some(base.missing, kNamesListed),
         given.empty() ? " from the working directory or the table's folder. --image-folder names another."
                       : " in " + given.string());
  }

  Sample sample(size_t i) const {
    const Row& row = rows[i];
    const std::string origin = concat(name, " ", row.place.text());
    if (row.image.empty()) return {.read_error = origin + " names no image"};
    const std::string image = spelling_on_disk(base.folder, row.image);
    if (!base.missing.empty() && is_special_file(base.folder / image))
      return {.read_error = concat(origin, ": ", image, " is not a regular file")};
    Sample sample = sample_in_folder(base.folder, base.folder / image);
    if (!is_metadata) sample = {.name = image, .image = std::move(sample.image)};
    sample.origin = origin;
    sample.caption = row.caption;
    return sample;
  }

  std::string name;
  bool is_metadata;
  std::vector<Row> rows;
  Base base;
};

}  // namespace

bool has_table_ending(const fs::path& path) {
  const std::string ending = ascii_lower(path.extension().string());
  return ending == ".csv" || ending == ".tsv" || ending == ".json" || ending == ".jsonl" || ending == ".ndjson";
}

std::unique_ptr<Source> open_tables(const Tables& tables, const TableOptions& options, Annotation annotation) {
  std::vector<TableFile> files;
  std::vector<int64_t> starts{0};
  for (const std::string& file : tables.files)
    starts.push_back(starts.back() + std::ssize(files.emplace_back(file, tables, options, annotation).rows));
  return indexed_source(starts.back(), [starts, files = std::move(files)](int64_t i) {
    const size_t file = std::ranges::upper_bound(starts, i) - starts.begin() - 1;
    return files[file].sample(i - starts[file]);
  });
}

}  // namespace diptych
