#include "io/text_file.h"

#include <algorithm>
#include <atomic>

#include "base/bytes.h"
#include "base/error.h"
#include "base/lines.h"
#include "base/log.h"
#include "base/unicode.h"

namespace diptych {
namespace {

// Western words have few accents in a row. Cyrillic, Greek and East Asian code pages have little else.
constexpr int kLongestWesternRun = 3;
// A folder may have a caption file for every image.
constexpr int kMostWarnings = 3;

bool is_high(char byte) { return static_cast<unsigned char>(byte) >= 0x80; }

bool is_accent(char byte) { return static_cast<unsigned char>(byte) > 0xA0 && byte != '\xAB' && byte != '\xBB'; }

std::string from_utf16(std::string_view bytes, bool little_endian) {
  ByteReader reader(bytes);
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

// Whether it is little-endian; empty if it is not UTF-16. Without a mark, the first characters must be Latin.
std::optional<bool> utf16_order(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return bytes[0] == '\xFF';
  if (bytes.size() < 4 || bytes.size() % 2 != 0 || (bytes[0] == 0) == (bytes[1] == 0)) return std::nullopt;
  return bytes[bytes[1] == 0 ? 3 : 2] == 0 ? std::optional(bytes[1] == 0) : std::nullopt;
}

std::string from_western(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) append_utf8(text, from_windows_1252(byte));
  return text;
}

bool could_be_western(std::string_view line) {
  if (is_utf8(line)) return is_ascii(line);
  return std::ranges::search_n(line, kLongestWesternRun + 1, true, {}, is_accent).empty();
}

// Empty if `bytes` are UTF-8 already.
std::optional<std::string> recode_lines(std::string_view bytes, const fs::path& path) {
  int64_t number = 0, first_stranger = 0;
  std::string_view stranger;
  bool is_western = true;
  for (std::string_view rest = bytes; !rest.empty();) {
    const std::string_view line = take_line(rest);
    ++number;
    if (line.find('\0') != std::string_view::npos)
      fail(path.string(), " line ", number, " is not text. Save the file as CSV or text, in UTF-8.");
    if (first_stranger == 0 && !is_utf8(line)) std::tie(first_stranger, stranger) = std::pair(number, line);
    is_western = is_western && could_be_western(line);
  }
  if (first_stranger == 0) return std::nullopt;
  if (!is_western) fail(path.string(), " line ", first_stranger, " is not UTF-8 text. Save the file as UTF-8.");
  if (static std::atomic<int> warnings = 0; warnings++ < kMostWarnings) {
    const size_t accent = std::ranges::find_if(stranger, is_high) - stranger.begin();
    log::warning(path.string(), " is not UTF-8, and is read as Windows-1252. Line ", first_stranger,
                 " then has: ", from_western(stranger.substr(accent - std::min<size_t>(accent, 20), 40)));
  }
  return from_western(bytes);
}

MappedFile in_memory(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

MappedFile as_utf8(MappedFile file, const fs::path& path) {
  if (file.bytes.starts_with("PK\3\4") || file.bytes.starts_with("\xD0\xCF\x11\xE0"))
    fail(path.string(), " is a workbook or an archive. Save the sheet as CSV.");
  if (const std::optional<bool> little_endian = utf16_order(file.bytes))
    file = in_memory(in_context(path.string(), [&] { return from_utf16(file.bytes, *little_endian); }));
  while (file.bytes.starts_with("\xEF\xBB\xBF")) file.bytes.remove_prefix(3);
  std::optional<std::string> recoded = recode_lines(file.bytes, path);
  return recoded ? in_memory(std::move(*recoded)) : file;
}

MappedFile read_bytes(const fs::path& path) { return in_memory(read_file(path == "-" ? "/dev/stdin" : path)); }

}  // namespace

std::string read_text_file(const fs::path& path) { return std::string(as_utf8(read_bytes(path), path).bytes); }

MappedFile map_text_file(const fs::path& path) {
  return as_utf8(path != "-" && is_file(path) ? map_file(path) : read_bytes(path), path);
}

std::vector<std::string> read_lines(const fs::path& path) {
  const std::string text = read_text_file(path);
  const std::vector<std::string_view> lines = split_lines(text);
  return {lines.begin(), lines.end()};
}

}  // namespace diptych
