#include "data/tables/records.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/lines.h"
#include "data/tables/csv.h"

namespace diptych {
namespace {

constexpr int64_t kMostTitleLines = 20;
constexpr size_t kColumnsListed = 20;

using Take = std::function<void(int64_t, Fields)>;

std::optional<size_t> find_column(const Fields& header, const std::string& name) {
  auto found = std::ranges::find(header, name);
  if (found == header.end()) found = std::ranges::find(header, plain_title(name), plain_title);
  if (found == header.end()) return std::nullopt;
  return found - header.begin();
}

[[noreturn]] void fail_missing(const Column& column, const Fields& header) {
  fail("there is no column '", column.name, "' (found: ", join_some(header, kColumnsListed), "). Name one with ",
       column.flag, ".");
}

std::string_view without_mark(std::string_view field) { return field.substr(field.starts_with("\uFEFF") ? 3 : 0); }

// A table that was copied from a chat or a README. The first line's end stays, so that lines keep their numbers.
std::string_view without_fence(std::string_view text) {
  const size_t first_end = text.find_first_of("\r\n"), last = text.rfind("```");
  if (!text.starts_with("```") || !trim(text).ends_with("```") || last < first_end) return text;
  return text.substr(first_end, last - first_end);
}

struct Header {
  Fields titles;
  CsvReader rest;
  bool has_columns = false;  // All that are wanted.
  bool is_plausible = false;
};

// The first of the leading records that has all the columns. Failing that, for the message: the first that fills
// several and is as wide as the next, or else the very first.
Header find_header(std::string_view text, char separator, const std::vector<Column>& columns) {
  CsvReader reader(text, separator);
  Header best{reader.next().value_or(Fields()), reader};
  try {
    for (Header row = best; row.rest.line() <= kMostTitleLines && !row.titles.empty();) {
      const auto is_there = [&](const Column& column) { return find_column(row.titles, column.name).has_value(); };
      if (std::ranges::all_of(columns, is_there)) return {row.titles, row.rest, true};
      Header next{reader.next().value_or(Fields()), reader};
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

void read_separated(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns,
                    const Take& take) {
  Header header = likeliest_header(text, separator, columns);
  if (header.titles.empty()) fail("the table is empty");
  std::vector<size_t> places;
  for (const Column& column : columns) {
    const std::optional<size_t> place = find_column(header.titles, column.name);
    if (!place) fail_missing(column, header.titles);
    places.push_back(*place);
  }

  const size_t width = header.titles.size();
  while (std::optional<Fields> fields = header.rest.next()) {
    if (std::ranges::equal(*fields, header.titles, {}, without_mark)) continue;  // Where two tables were joined.
    while (fields->size() > width && trim(fields->back()).empty()) fields->pop_back();
    if (fields->size() > width) {
      fail("line ", header.rest.line(), " has ", fields->size(), " fields and the header has ", width,
           ". Quote fields that hold the separator.");
    }
    fields->resize(width);
    Fields wanted;
    for (const size_t place : places) wanted.push_back((*fields)[place]);
    take(header.rest.line(), std::move(wanted));
  }
}

std::string as_field(const Json& value, const std::string& key) {
  if (value.is_structured()) fail("'", key, "' is a list or an object. Give each caption a line of its own.");
  if (value.is_null()) return {};
  return value.is_string() ? value.get<std::string>() : value.dump();
}

// A column must be in some object, and need not be in all.
void read_json_lines(std::string_view text, const std::vector<Column>& columns, const Take& take) {
  Fields first_keys;
  std::vector<bool> seen(columns.size());
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = trim(take_line(text));
    if (line.empty()) continue;
    Fields keys, wanted;
    in_context(concat("line ", number), [&] {
      const Json object = parse_json(line);
      if (!object.is_object()) fail("not a JSON object");
      for (const auto& item : object.items()) keys.push_back(item.key());
      for (size_t i = 0; i < columns.size(); ++i) {
        const std::optional<size_t> place = find_column(keys, columns[i].name);
        wanted.push_back(place ? as_field(object[keys[*place]], keys[*place]) : "");
        seen[i] = seen[i] || place.has_value();
      }
    });
    if (!seen[0]) fail_missing(columns[0], keys);
    if (first_keys.empty()) first_keys = keys;
    take(number, std::move(wanted));
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!seen[i]) fail_missing(columns[i], first_keys);
  }
}

}  // namespace

std::string plain_title(std::string_view title) {
  std::string plain = ascii_lower(replace_all(trim(title), "\u00A0", ""));
  std::erase_if(plain, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return plain;
}

bool has_columns(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns) try {
  return likeliest_header(text, separator, columns).has_columns;
} catch (const Error&) {
  return false;
}

void read_records(std::string_view text, std::optional<char> separator, const std::vector<Column>& columns,
                  const Take& take) {
  text = without_fence(text);
  if (trim(text).starts_with('[') && trim(trim(text).substr(1)).starts_with('{'))
    fail("this is a JSON array. Save it as JSON Lines, with one object a line.");
  if (trim(text).starts_with('{')) {
    read_json_lines(text, columns, take);
  } else {
    read_separated(text, separator, columns, take);
  }
}

}  // namespace diptych
