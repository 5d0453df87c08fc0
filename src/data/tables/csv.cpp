#include "data/tables/csv.h"

#include <algorithm>

#include "base/error.h"

namespace diptych {

std::optional<std::vector<std::string>> CsvReader::next() {
  while (!rest_.empty()) {
    record_line_ = line_;
    std::vector<std::string> fields{read_field()};
    while (rest_.starts_with(separator_)) {
      rest_.remove_prefix(1);
      fields.push_back(read_field());
    }
    rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest_.size()));
    ++line_;
    if (std::ranges::any_of(fields, [](const std::string& field) { return !trim(field).empty(); })) return fields;
  }
  return std::nullopt;
}

std::string CsvReader::read_field() {
  std::string field = rest_.starts_with('"') ? read_quoted() : "";
  const auto* end = std::ranges::find_if(rest_, [this](char c) { return c == separator_ || c == '\n' || c == '\r'; });
  field.append(rest_.begin(), end);
  rest_ = {end, rest_.end()};
  return field;
}

std::string CsvReader::read_quoted() {
  const int64_t first_line = line_;
  std::string field;
  while (rest_.starts_with('"')) {
    const size_t end = rest_.find('"', 1);
    if (end == std::string_view::npos) fail("the quote that opens on line ", first_line, " is never closed");
    field += rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    if (rest_.starts_with('"')) field += '"';
  }
  line_ += std::ranges::count(field, '\n');
  // A caption such as `"Best day` would otherwise swallow every row up to the next quote.
  if (line_ > first_line && !rest_.empty() && rest_[0] != separator_ && rest_[0] != '\n' && rest_[0] != '\r') {
    fail("the quote that opens on line ", first_line, " runs into line ", line_,
         ". Close it, or quote the whole field.");
  }
  return field;
}

std::string as_csv_cell(std::string_view content) {
  const std::string text = as_no_formula(content);
  // Where a spreadsheet splits at semicolons or tabs, a formula could start after one.
  return text.find_first_of(",;\t\"\r\n") == std::string::npos ? text
                                                               : concat('"', replace_all(text, "\"", "\"\""), '"');
}

}  // namespace diptych
