#include "data/texts.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/lines.h"
#include "base/log.h"
#include "data/folders.h"
#include "data/layouts/layout.h"
#include "data/shards/shards.h"
#include "data/tables/parquet_records.h"
#include "data/tables/records.h"
#include "io/text_file.h"

namespace diptych {

namespace {

// A JSON object; or names of columns, above a row with an image in it.
bool starts_as_table(std::string_view text) {
  const std::string_view first = trim(take_line(text)), second = take_line(text);
  if (first.starts_with('{') && Json::accept(first)) return true;
  const auto is_word = [](std::string_view cell) { return trim(cell).find(' ') == std::string_view::npos; };
  const auto is_image = [&](std::string_view cell) {
    return is_word(cell) && has_image_ending(replace_all(trim(cell), "\"", ""));
  };
  return std::ranges::any_of(std::array{"\t", ",", ";", "|"}, [&](const char* separator) {
    const std::vector<std::string_view> header = split(first, separator), row = split(second, separator);
    return header.size() > 1 && row.size() >= header.size() && std::ranges::all_of(header, is_word) &&
           std::ranges::any_of(row, is_image);
  });
}

}  // namespace

Texts::Texts(const fs::path& path, const TableOptions& table) {
  const std::string place = part_from_split(path).first;
  const bool is_data_set = is_hub_address(place) || has_parquet_ending(place) || is_folder(place) || place != path;
  is_data_set ? read_data_set(path, table) : read_file_of_texts(path, table);
  size_ = std::ssize(captions_) + count_lines(file_.bytes);
  int64_t blank = 0;
  for (Reader reader(*this); reader.has_more();) blank += trim(reader.next()).empty() ? 1 : 0;
  if (blank > 0) log::warning(path.string(), ": ", blank, " of the ", size_, " texts are blank. Each gives a row too.");
}

void Texts::read_file_of_texts(const fs::path& path, const TableOptions& table) {
  constexpr size_t kBytesSearchedForAHeader = 1 << 16;
  file_ = map_text_file(path, table.encoding);
  const std::string_view start = file_.bytes.substr(0, kBytesSearchedForAHeader);
  if (has_table_ending(path) || table.names_caption_column || starts_as_table(start) ||
      has_columns(start, table.separator, {image_column(table), caption_column(table)})) {
    in_context(path.string(), [&] {
      read_records(file_.bytes, {.columns = {caption_column(table)}, .separator = table.separator, .table = path},
                   [&](Place /*place*/, Strings fields) { captions_.push_back(std::move(fields[0])); });
    });
    file_ = {};
  }
}

// Rows whose download failed have no image, and so give no text.
void Texts::read_data_set(const std::string& address, const TableOptions& table) {
  const Layout layout = require_layout(address, Purpose::kAny, table);
  for (const std::string& file : layout.tables.files) {
    read_table({{caption_column(table)}, table.separator, layout.tables.split, file}, table.encoding,
               [&](Place /*place*/, Strings fields) { captions_.push_back(std::move(fields[0])); });
  }
  if (layout.has_tables()) return;
  if (!layout.has_parquet_shards()) fail_usage(address, " is not a file of texts or a table");
  ShardOptions options{.reading = {.annotation = Annotation::kNone, .parts = table}};
  const std::string& first = layout.shards[0][0];
  options.reading.parts.caption_column = in_table(
      first, [&] { return choose_parquet_columns(*ParquetReader::open(first), {caption_column(table)}, first)[0]; });
  const ShardSource rows(layout.shards, options);
  for (const auto stream = rows.in_order({}); std::optional<Sample> sample = stream->next();)
    captions_.push_back(std::move(sample->caption));
}

std::string_view Texts::Reader::next() {
  ++given_;
  return texts_.captions_.empty() ? take_line(rest_) : texts_.captions_[given_ - 1];
}

}  // namespace diptych
