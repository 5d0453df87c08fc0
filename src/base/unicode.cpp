#include "base/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <memory>

namespace diptych {
namespace {

utf8proc_category_t category(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

}  // namespace

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
}

bool is_utf8(std::string_view text) { return is_ascii(text) || decode_utf8(text).has_value(); }

std::optional<char32_t> take_character(std::string_view& text) {
  utf8proc_int32_t code = static_cast<unsigned char>(text[0]);
  utf8proc_ssize_t length = 1;
  if (code >= 0x80) {
    length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
  }
  text.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  return length > 0 ? std::optional(static_cast<char32_t>(code)) : std::nullopt;
}

std::optional<std::u32string> decode_utf8(std::string_view text) {
  std::u32string codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const std::optional<char32_t> code = take_character(text);
    if (!code) return std::nullopt;
    codes.push_back(*code);
  }
  return codes;
}

std::string normalised(const std::string& text, Accents accents) {
  const auto normalise = accents == Accents::kComposed ? utf8proc_NFC : utf8proc_NFD;
  const std::unique_ptr<void, decltype(&std::free)> normal(
      normalise(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), std::free);
  return normal ? static_cast<const char*>(normal.get()) : text;
}

void append_utf8(std::string& out, char32_t code) {
  if (code < 0x80) {
    out.push_back(static_cast<char>(code));
    return;
  }
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  out.append(bytes.begin(), bytes.begin() + length);
}

std::string encode_utf8(std::u32string_view text) {
  std::string out;
  out.reserve(text.size());
  for (const char32_t code : text) append_utf8(out, code);
  return out;
}

char32_t from_windows_1252(unsigned char byte) {
  constexpr std::u32string_view kFrom0x80 = U"€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008dŽ\u008f\u0090‘’“”•–—˜™š›œ\u009džŸ";
  static_assert(kFrom0x80.size() == 32);
  return byte >= 0x80 && byte < 0xA0 ? kFrom0x80[byte - 0x80] : byte;
}

bool is_letter(char32_t code) {
  if (code < 0x80) return (code | 0x20) >= 'a' && (code | 0x20) <= 'z';
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_number(char32_t code) {
  if (code < 0x80) return code >= '0' && code <= '9';
  return category(code) >= UTF8PROC_CATEGORY_ND && category(code) <= UTF8PROC_CATEGORY_NO;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || (category(code) >= UTF8PROC_CATEGORY_ZS && category(code) <= UTF8PROC_CATEGORY_ZP);
}

}  // namespace diptych
