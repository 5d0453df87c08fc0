#include "io/text_file.h"

#include "base/bytes.h"
#include "base/error.h"
#include "base/unicode.h"

namespace diptych {
namespace {

std::string from_utf16(std::string_view bytes) {
  ByteReader reader(bytes);
  const bool little_endian = reader.read<uint16_t>() == 0xFEFF;
  const auto next = [&] { return little_endian ? reader.read<char16_t>() : reader.read_big_endian<char16_t>(); };
  std::string text;
  while (!reader.rest().empty()) {
    char32_t code = next();
    if (code >= 0xD800 && code < 0xE000) {
      const char32_t low = next();
      if (code >= 0xDC00 || low < 0xDC00 || low >= 0xE000) fail("not valid UTF-16");
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

bool is_text(std::string_view bytes) { return is_utf8(bytes) && bytes.find('\0') == std::string_view::npos; }

}  // namespace

std::string read_text_file(const fs::path& path) {
  std::string text = read_file(path == "-" ? "/dev/stdin" : path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = in_context(path.string(), [&] { return from_utf16(text); });
  } else if (text.starts_with("\xEF\xBB\xBF")) {
    text.erase(0, 3);
  }
  size_t number = 0;
  for (const std::string_view line : split_lines(text)) {
    ++number;
    if (!is_text(line)) fail(path.string(), " line ", number, " is not UTF-8 text. Save the file as UTF-8.");
  }
  return text;
}

std::vector<std::string> read_lines(const fs::path& path) {
  const std::string text = read_text_file(path);
  const std::vector<std::string_view> lines = split_lines(text);
  return {lines.begin(), lines.end()};
}

}  // namespace diptych
