#include <utf8proc.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "base/resources.h"
#include "base/strings.h"
#include "base/unicode.h"
#include "text/clean.h"

namespace diptych {
namespace {

constexpr size_t kLongestName = 33;

struct Reference {
  size_t length;  // Of what follows the ampersand.
  std::u32string meaning;
};

// Names keep their semicolon; the old ones that work without it are listed both ways.
const std::unordered_map<std::string_view, std::u32string>& entities() {
  static const auto table = [] {
    std::unordered_map<std::string_view, std::u32string> names;
    for (const std::string_view line : split_lines(resource("html_entities.txt"))) {
      const std::vector<std::string_view> fields = split(line, " ");
      for (size_t i = 1; i < fields.size(); ++i) {
        names[fields[0]].push_back(static_cast<char32_t>(parse_int(fields[i], 16).value_or(0)));
      }
    }
    return names;
  }();
  return table;
}

std::u32string meaning_of_number(char32_t code) {
  if (code == 0 || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return {kReplacementCharacter};
  if (code >= 0x80 && code < 0xA0) return {from_windows_1252(static_cast<unsigned char>(code))};
  const bool control = (code < ' ' && code != '\t' && code != '\n' && code != '\f' && code != '\r') || code == 0x7F;
  const bool noncharacter = (code >= 0xFDD0 && code <= 0xFDEF) || (code & 0xFFFE) == 0xFFFE;
  return control || noncharacter ? std::u32string() : std::u32string{code};
}

// `text` starts at the '#'.
std::optional<Reference> read_number(std::u32string_view text) {
  const bool hex = text.size() > 1 && (text[1] == 'x' || text[1] == 'X');
  const std::u32string_view digits = hex ? U"0123456789abcdef" : U"0123456789";
  const size_t first = hex ? 2 : 1;
  size_t end = first;
  size_t code = 0;
  for (; end < text.size(); ++end) {
    const size_t digit = digits.find(text[end] >= 'A' && text[end] <= 'F' ? text[end] + ('a' - 'A') : text[end]);
    if (digit == std::u32string_view::npos) break;
    code = std::min<size_t>(code * digits.size() + digit, 0x110000);
  }
  if (end == first) return std::nullopt;
  if (end < text.size() && text[end] == ';') ++end;
  return Reference{end, meaning_of_number(static_cast<char32_t>(code))};
}

// The longest reference that `text` starts with.
std::optional<Reference> read_reference(std::u32string_view text) {
  if (text.starts_with('#')) return read_number(text);
  text = text.substr(0, kLongestName);
  const std::string name = encode_utf8(text.substr(0, text.find_first_of(U" &")));
  for (size_t length = name.size(); length > 1; --length) {
    const auto found = entities().find(std::string_view(name).substr(0, length));
    if (found != entities().end()) return Reference{length, found->second};
  }
  return std::nullopt;
}

std::optional<Reference> read_upper_case_reference(std::u32string_view text) {
  const std::string name = encode_utf8(text.substr(0, text.substr(0, kLongestName).find(';') + 1));
  if (std::ranges::any_of(name, [](char c) { return c >= 'a' && c <= 'z'; })) return std::nullopt;
  const auto found = entities().find(ascii_lower(name));
  if (found == entities().end()) return std::nullopt;
  Reference reference{name.size(), {}};
  for (const char32_t code : found->second) {
    if (code == U'ß') {
      reference.meaning += U"SS";
    } else {
      reference.meaning += static_cast<char32_t>(utf8proc_toupper(static_cast<utf8proc_int32_t>(code)));
    }
  }
  return reference;
}

std::optional<Reference> read_terminated_reference(std::u32string_view text) {
  std::optional<Reference> reference = read_reference(text);
  if (!reference) return read_upper_case_reference(text);
  if (text[reference->length - 1] != ';') return std::nullopt;
  return reference;
}

// Text that was escaped many times, as `&amp;amp;lt;`, is unescaped until nothing changes. One layer in each pass would
// take quadratic time.
std::optional<Reference> read_nested_reference(std::u32string_view text) {
  std::optional<Reference> reference = read_terminated_reference(text);
  while (reference && reference->meaning == U"&") {
    const std::optional<Reference> inner = read_terminated_reference(text.substr(reference->length));
    if (!inner) break;
    reference = {reference->length + inner->length, inner->meaning};
  }
  return reference;
}

std::u32string replace_references(std::u32string_view text, std::optional<Reference> (*read)(std::u32string_view)) {
  std::u32string out;
  for (size_t at = text.find('&'); at != std::u32string_view::npos; at = text.find('&')) {
    out += text.substr(0, at);
    text.remove_prefix(at + 1);
    const Reference reference = read(text).value_or(Reference{0, U"&"});
    out += reference.meaning;
    text.remove_prefix(reference.length);
  }
  return out += text;
}

}  // namespace

std::u32string unescape_html(std::u32string_view text) { return replace_references(text, read_reference); }

std::u32string unescape_terminated_html(std::u32string_view text) {
  return replace_references(text, read_nested_reference);
}

}  // namespace diptych
