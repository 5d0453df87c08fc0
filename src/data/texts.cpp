#include "data/texts.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/lines.h"
#include "base/log.h"
#include "data/folders.h"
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

Texts::Texts(const fs::path& path, const TableOptions& table) : file_(map_text_file(path, table.encoding)) {
  constexpr size_t kBytesSearchedForAHeader = 1 << 16;
  const std::string_view start = file_.bytes.substr(0, kBytesSearchedForAHeader);
  const Column captions{table.caption_column, "--csv-caption-key"};
  if (has_table_ending(path) || table.names_caption_column || starts_as_table(start) ||
      has_columns(start, table.separator, {{table.image_column}, captions})) {
    in_context(path.string(), [&] {
      read_records(file_.bytes, table.separator, {captions},
                   [&](int64_t /*line*/, Fields fields) { captions_.push_back(std::move(fields[0])); });
    });
    file_ = {};
  }
  size_ = std::ssize(captions_) + count_lines(file_.bytes);
  int64_t blank = 0;
  for (Reader reader(*this); reader.has_more();) blank += trim(reader.next()).empty() ? 1 : 0;
  if (blank > 0) log::warning(path.string(), ": ", blank, " of the ", size_, " texts are blank. Each gives a row too.");
}

std::string_view Texts::Reader::next() {
  ++given_;
  return texts_.captions_.empty() ? take_line(rest_) : texts_.captions_[given_ - 1];
}

}  // namespace diptych
