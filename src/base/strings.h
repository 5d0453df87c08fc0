#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace diptych {

using Strings = std::vector<std::string>;

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << item;
    before = separator;
  }
  return std::move(out).str();
}

// "a, b, c and 7 more": a list that stays readable on one line.
std::string join_some(const std::vector<std::string>& items, size_t most);

// "1 image", "2 images".
inline std::string counted(std::integral auto count, std::string_view thing) {
  return concat(count, " ", thing, count == 1 ? "" : "s");
}

[[gnu::format(printf, 1, 2)]] std::string string_printf(const char* format, ...);

// The shortest text that reads back as `value`, spelled as Python does: 0.0005, 1e-05, 2.0.
std::string python_repr(double value);

std::vector<std::string_view> split(std::string_view text, std::string_view separator);

// Lines ended by LF, CRLF or CR. A final line end starts no further line.
std::vector<std::string_view> split_lines(std::string_view text);

std::string_view trim(std::string_view text);
std::string ascii_lower(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// With an apostrophe before it if a spreadsheet would take it for a formula, as it does even in quotes.
std::string as_no_formula(std::string_view text);

// Empty unless the whole of `text` is the number.
std::optional<int64_t> parse_int(std::string_view text, int base = 10);
std::optional<double> parse_double(std::string_view text);

// An environment variable; empty if it is unset.
std::string environment(const std::string& name);

}  // namespace diptych
