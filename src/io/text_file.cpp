#include "io/text_file.h"

#include <iconv.h>
#include <unistd.h>

#include <array>
#include <cstdint>

#include "base/lines.h"
#include "base/unicode.h"

namespace diptych {
namespace {

using namespace std::string_view_literals;

constexpr const char* kUtf8 = "UTF-8";
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

// UTF-32LE's starts as UTF-16LE's does.
constexpr std::array<std::pair<std::string_view, const char*>, 5> kMarks{{{kUtf8Mark, kUtf8},
                                                                          {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                                                          {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                                                          {"\xFF\xFE", "UTF-16LE"},
                                                                          {"\xFE\xFF", "UTF-16BE"}}};

// Python has spellings of its own for some.
std::string iconv_name(const std::string& encoding) {
  const std::string plain = replace_all(replace_all(ascii_lower(encoding), "-", ""), "_", "");
  if (plain.empty() || plain == "utf8" || plain == "utf8sig") return kUtf8;
  return plain == "latin1" ? plain : plain == "macroman" ? "macintosh" : encoding;
}

std::unique_ptr<void, int (*)(iconv_t)> open_decoder(const std::string& encoding) {
  iconv_t decoder = iconv_open(kUtf8, encoding.c_str());
  if (reinterpret_cast<intptr_t>(decoder) == -1)
    fail_usage("there is no encoding '", encoding, "'. `iconv -l` lists them, such as cp1252, latin1 and shift_jis.");
  return {decoder, iconv_close};
}

MappedFile in_memory(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

// Not through /dev/stdin, which cannot be opened if it is a socket.
std::string read_input() {
  std::string bytes;
  std::array<char, 4096> buffer{};
  while (const ssize_t got = TEMP_FAILURE_RETRY(read(STDIN_FILENO, buffer.data(), buffer.size()))) {
    if (got < 0) fail_system("cannot read standard input");
    bytes.append(buffer.data(), got);
  }
  return bytes;
}

// It stops at the first bytes that mean nothing in `encoding`, and then ends with a byte that UTF-8 does not have.
std::string decoded(std::string_view bytes, const std::string& encoding) {
  const auto decoder = open_decoder(encoding);
  std::string text;
  char* in = const_cast<char*>(bytes.data());
  size_t in_left = bytes.size();
  for (bool is_flushed = false; !is_flushed;) {
    std::array<char, 4096> buffer{};
    char* out = buffer.data();
    size_t out_left = buffer.size();
    is_flushed = in_left == 0;  // Some decoders hold a letter back, in case an accent follows.
    const bool has_failed =
        iconv(decoder.get(), is_flushed ? nullptr : &in, &in_left, &out, &out_left) == SIZE_MAX && errno != E2BIG;
    text.append(buffer.data(), out);
    if (has_failed) return text + '\xFF';
  }
  return text;
}

// Text with a zero byte is binary, or is UTF-16 without its mark.
void check_lines(std::string_view text, const fs::path& path, const std::string& encoding) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text);
    const bool has_zero = line.find('\0') != std::string_view::npos;
    if (is_utf8(line) && !has_zero) continue;
    throw EncodingError(concat(path.string(), " line ", number, " is not ", encoding, " text",
                               has_zero ? ": it has a zero byte" : "",
                               ". Save the file as UTF-8, or name its encoding, as in --encoding cp1252."));
  }
}

}  // namespace

void check_encoding(const std::string& encoding) { open_decoder(iconv_name(encoding)); }

MappedFile map_text_file(const fs::path& path, const std::string& encoding) {
  MappedFile file =
      path != "-" && is_file(path) ? map_file(path) : in_memory(path == "-" ? read_input() : read_file(path));
  if (file.bytes.starts_with("PK\3\4") || file.bytes.starts_with("\xD0\xCF\x11\xE0"))
    fail(path.string(), " is a workbook or an archive. Save the sheet as CSV.");
  const auto* mark = std::ranges::find_if(kMarks, [&](const auto& one) { return file.bytes.starts_with(one.first); });
  const std::string name = mark != kMarks.end() ? mark->second : iconv_name(encoding);
  if (name != kUtf8) file = in_memory(decoded(file.bytes, name));
  while (file.bytes.starts_with(kUtf8Mark)) file.bytes.remove_prefix(kUtf8Mark.size());
  check_lines(file.bytes, path, name);
  return file;
}

std::string read_text_file(const fs::path& path, const std::string& encoding) {
  return std::string(map_text_file(path, encoding).bytes);
}

std::vector<std::string> read_lines(const fs::path& path, const std::string& encoding) {
  const MappedFile file = map_text_file(path, encoding);
  const std::vector<std::string_view> lines = split_lines(file.bytes);
  return {lines.begin(), lines.end()};
}

}  // namespace diptych
