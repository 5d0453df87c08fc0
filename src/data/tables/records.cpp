#include "data/tables/records.h"

#include <algorithm>

#include "data/tables/csv.h"
#include "data/tables/json_records.h"
#include "data/tables/parquet_records.h"
#include "io/text_file.h"

namespace diptych {
namespace {

constexpr int64_t kMostTitleLines = 20;

std::string_view without_mark(std::string_view field) { return field.substr(field.starts_with("\uFEFF") ? 3 : 0); }

// A table that was copied from a chat or a README. The first line's end stays, so that lines keep their numbers.
std::string_view without_fence(std::string_view text) {
  const size_t first_end = text.find_first_of("\r\n"), last = text.rfind("```");
  if (!text.starts_with("```") || !trim(text).ends_with("```") || last < first_end) return text;
  return text.substr(first_end, last - first_end);
}

struct Header {
  Strings titles;
  CsvReader rest;
  bool has_columns = false;  // All that are wanted.
  bool is_plausible = false;
};

// The first of the leading records that has all the columns. Failing that, for the message: the first that fills
// several and is as wide as the next, or else the very first.
Header find_header(std::string_view text, char separator, const std::vector<Column>& columns) {
  CsvReader reader(text, separator);
  Header best{reader.next().value_or(Strings()), reader};
  try {
    for (Header row = best; row.rest.line() <= kMostTitleLines && !row.titles.empty();) {
      const auto is_there = [&](const Column& column) {
        return column.is_optional || find_column(row.titles, column.name);
      };
      if (std::ranges::all_of(columns, is_there)) return {row.titles, row.rest, true};
      Header next{reader.next().value_or(Strings()), reader};
      const size_t filled = row.titles.size() - std::ranges::count(row.titles, "");
      if (!best.is_plausible && filled > 1 && row.titles.size() == next.titles.size())
        best = {row.titles, row.rest, false, true};
      row = std::move(next);
    }
  } catch (const Error&) {
    return best;  // Later quotes may only seem wrong, with the wrong separator.
  }
  return best;
}

Header likeliest_header(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns) {
  std::vector<Header> candidates;
  for (const char one : separator ? std::string{*separator} : "\t,;|")
    candidates.push_back(find_header(text, one, columns));
  return std::ranges::max(candidates, {}, [](const Header& h) {
    return std::tuple(h.has_columns, h.is_plausible, -h.rest.line(), h.titles.size());
  });
}

std::vector<SeenColumn> survey(Header header) {
  std::vector<SeenColumn> seen;
  for (const std::string& title : header.titles) seen.push_back({title});
  for (size_t row = 0; row < SeenColumn::kMostValues; ++row) {
    const Strings fields = header.rest.next().value_or(Strings());
    for (size_t i = 0; i < std::min(fields.size(), seen.size()); ++i) seen[i].add(fields[i]);
  }
  return seen;
}

void read_separated(std::string_view text, const RecordRequest& request, const TakeRecord& take) {
  Header header = likeliest_header(text, request.separator, request.columns);
  if (header.titles.empty()) fail("the table is empty");
  std::vector<size_t> places;
  for (const std::string& title : choose_columns(request.columns, survey(header), request.table))
    places.push_back(title.empty() ? header.titles.size() : find_column(header.titles, title).value_or(0));

  const size_t width = header.titles.size();
  while (std::optional<Strings> fields = header.rest.next()) {
    if (std::ranges::equal(*fields, header.titles, {}, without_mark)) continue;  // Where two tables were joined.
    while (fields->size() > width && trim(fields->back()).empty()) fields->pop_back();
    if (fields->size() > width) {
      fail("line ", header.rest.line(), " has ", fields->size(), " fields and the header has ", width,
           ". Quote fields that hold the separator.");
    }
    fields->resize(width + 1);  // The last stands for an absent column.
    Strings wanted;
    for (const size_t place : places) wanted.push_back((*fields)[place]);
    take({.number = header.rest.line()}, std::move(wanted));
  }
}

}  // namespace

bool has_columns(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns) try {
  return likeliest_header(text, separator, columns).has_columns;
} catch (const Error&) {
  return false;
}

void read_records(std::string_view text, const RecordRequest& request, const TakeRecord& take) {
  text = without_fence(text);
  if (starts_as_json(text)) {
    read_json_records(text, request, take);
    return;
  }
  choose_split({}, request.split);
  read_separated(text, request, take);
}

void read_table(const RecordRequest& request, const std::string& encoding, const TakeRecord& take) {
  if (has_parquet_ending(request.table)) {
    in_table(request.table, [&] { read_parquet_records(request, take); });
    return;
  }
  const MappedFile text = map_text_file(request.table, encoding);
  in_table(request.table, [&] { read_records(text.bytes, request, take); });
}

}  // namespace diptych
