#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace diptych {

// Removes the first line from `text`, with its LF, CRLF or CR, and returns it.
inline std::string_view take_line(std::string_view& text) {
  const std::string_view line(text.begin(), std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; }));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
  return line;
}

inline int64_t count_lines(std::string_view text) {
  int64_t count = 0;
  for (; !text.empty(); take_line(text)) ++count;
  return count;
}

}  // namespace diptych
