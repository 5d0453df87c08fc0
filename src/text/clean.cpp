#include "text/clean.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/unicode.h"

namespace diptych {
namespace {

std::u32string normalize(std::u32string_view text, int options) {
  const std::string bytes = encode_utf8(text);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes),
                                             &mapped, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | options));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(mapped, &std::free);
  if (size < 0) fail("cannot normalize the text: ", utf8proc_errmsg(size));
  return decode_utf8({reinterpret_cast<const char*>(mapped), static_cast<size_t>(size)}).value_or(U"");
}

bool within(char32_t code, char32_t first, char32_t last) { return code >= first && code <= last; }

// Latin ligatures and digraphs, and the full-width and half-width forms.
bool has_plainer_form(char32_t code) {
  return within(code, 0x132, 0x133) || code == 0x149 || within(code, 0x1C4, 0x1CC) || within(code, 0x1F1, 0x1F3) ||
         within(code, 0xFB00, 0xFB06) || within(code, 0xFF01, 0xFFEF);
}

bool is_invisible_control(char32_t code) {
  return code <= 0x08 || code == 0x0B || within(code, 0x0E, 0x1F) || code == 0x7F || within(code, 0x206A, 0x206F) ||
         code == 0xFEFF || within(code, 0xFFF9, 0xFFFC);
}

// The length of the terminal colour code, such as ESC [ 3 1 m, that `text` starts with.
size_t terminal_escape_length(std::u32string_view text) {
  if (!text.starts_with(U"\x1b[")) return 0;
  const size_t end = text.find_first_not_of(U"0123456789;", 2);
  return end != std::u32string_view::npos && text[end] < 0x80 && is_letter(text[end]) ? end + 1 : 0;
}

std::u32string simplify_characters(std::u32string_view text) {
  std::u32string out;
  for (size_t i = 0; i < text.size(); ++i) {
    const char32_t code = text[i];
    if (const size_t length = terminal_escape_length(text.substr(i))) {
      i += length - 1;
    } else if (within(code, 0x80, 0x9F)) {
      out += from_windows_1252(static_cast<unsigned char>(code));
    } else if (code == U'ﬅ') {
      out += U"ſt";
    } else if (has_plainer_form(code)) {
      out += normalize(text.substr(i, 1), UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
    } else if (code == 0x2BC || within(code, 0x2018, 0x201B)) {
      out += '\'';
    } else if (within(code, 0x201C, 0x201F)) {
      out += '"';
    } else if (!is_invisible_control(code)) {
      out += code;
    }
  }
  return normalize(out, UTF8PROC_COMPOSE);
}

// Each repair can uncover work for another, so they run until nothing changes.
std::u32string repair_line(std::u32string line, bool unescape) {
  for (std::u32string before; line != before;) {
    before = line;
    if (unescape) line = unescape_terminated_html(line);
    line = simplify_characters(repair_mojibake(std::move(line)));
  }
  return line;
}

std::u32string repair(std::u32string_view text) {
  std::u32string out;
  bool unescape = true;  // Entities are left alone from the first line that looks like real HTML.
  while (!text.empty()) {
    const std::u32string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    unescape = unescape && line.find('<') == std::u32string_view::npos;
    out += repair_line(std::u32string(line), unescape);
    text.remove_prefix(line.size());
  }
  return out;
}

// Whether the nearest character that case does not ignore is a letter with case.
template <class Iterator>
bool next_is_cased(Iterator at, const Iterator& end) {
  for (; at != end; ++at) {
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(*at));
    const bool ignored = std::u32string_view(U"'.:·’").find(*at) != std::u32string_view::npos ||
                         category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
                         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
                         category == UTF8PROC_CATEGORY_SK;
    if (!ignored) return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
  }
  return false;
}

// Python's `str.lower`, which has two cases beyond the one-to-one mapping.
std::u32string lower(std::u32string_view text) {
  std::u32string out;
  for (const auto* at = text.begin(); at != text.end(); ++at) {
    if (*at == U'İ') {
      out += U"i\u0307";
    } else if (*at == U'Σ' && next_is_cased(std::reverse_iterator(at), text.rend()) &&
               !next_is_cased(at + 1, text.end())) {
      out += U'ς';
    } else {
      out += static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(*at)));
    }
  }
  return out;
}

// Nothing in it needs repair.
bool is_plain(std::string_view caption) {
  return std::ranges::all_of(caption, [](char c) { return c >= ' ' && c <= '~' && c != '&'; });
}

std::u32string repaired(std::string_view caption) {
  if (is_plain(caption)) return {caption.begin(), caption.end()};
  const std::optional<std::u32string> text = decode_utf8(caption);
  if (!text) fail("the caption is not valid UTF-8");
  return unescape_html(unescape_html(repair(*text)));
}

}  // namespace

std::u32string clean_caption(std::string_view caption) {
  if (!is_plain(caption)) return lower(repaired(caption));
  const std::string plain = ascii_lower(caption);
  return {plain.begin(), plain.end()};
}

std::string clean_caption(std::string_view caption, const Cleaning& cleaning) {
  std::u32string text = repaired(caption);
  if (cleaning.split_at_underscores) std::ranges::replace(text, '_', ' ');
  if (cleaning.drop_punctuation)
    std::erase_if(text, [](char32_t code) { return within(code, '!', '~') && !is_letter(code) && !is_number(code); });
  if (cleaning.lower) text = lower(text);
  std::string words;
  for (size_t i = 0; i < text.size(); ++i) {
    if (is_space(text[i])) continue;
    if (!words.empty() && is_space(text[i - 1])) words += ' ';
    append_utf8(words, text[i]);
  }
  return words;
}

}  // namespace diptych
