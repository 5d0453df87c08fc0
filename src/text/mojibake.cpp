#include <utf8proc.h>

#include <algorithm>
#include <optional>

#include "base/unicode.h"
#include "text/clean.h"

namespace diptych {
namespace {

// What the bytes 0x80 to 0xFF mean.
constexpr std::u32string_view kWindows1251 =
    U"ЂЃ‚ѓ„…†‡€‰Љ‹ЊЌЋЏђ‘’“”•–—\u0098™љ›њќћџ\u00a0ЎўЈ¤Ґ¦§Ё©Є«¬\u00ad®Ї°±Ііґµ¶·ё№є»јЅѕї"
    U"АБВГДЕЖЗИЙКЛМНОПРСТУФХЦЧШЩЪЫЬЭЮЯабвгдежзийклмнопрстуфхцчшщъыьэюя";
constexpr std::u32string_view kMacRoman =
    U"ÄÅÇÉÑÖÜáàâäãåçéèêëíìîïñóòôöõúùûü†°¢£§•¶ß®©™´¨≠ÆØ∞±≤≥¥µ∂∑∏π∫ªºΩæø"
    U"¿¡¬√ƒ≈∆«»…\u00a0ÀÃÕŒœ–—“”‘’÷◊ÿŸ⁄€‹›ﬁﬂ‡·‚„‰ÂÊÁËÈÍÎÏÌÓÔ\uf8ffÒÚÛÙıˆ˜¯˘˙˚¸˝˛ˇ";
static_assert(kWindows1251.size() == 128 && kMacRoman.size() == 128);

// The byte that an encoding shows as `code`, or 0 if there is none at or above 0x80.
using ToByte = unsigned char (*)(char32_t code);

// Latin-1 and Windows-1252 differ only where Latin-1 has control characters, so one function serves both.
unsigned char western_byte(char32_t code) {
  if (code < 0x100) return code < 0x80 ? 0 : static_cast<unsigned char>(code);
  for (unsigned char byte = 0x80; byte < 0xA0; ++byte) {
    if (from_windows_1252(byte) == code) return byte;
  }
  return 0;
}

template <const std::u32string_view& kTable>
unsigned char table_byte(char32_t code) {
  const size_t index = code < 0x80 ? std::u32string_view::npos : kTable.find(code);
  return index == std::u32string_view::npos ? 0 : static_cast<unsigned char>(0x80 + index);
}

// Characters whose bytes are one UTF-8 sequence, and the character that it encodes.
struct Sequence {
  std::u32string_view shown;
  char32_t meant;
};

std::optional<Sequence> read_sequence(std::u32string_view text, ToByte to_byte) {
  const unsigned char lead = to_byte(text[0]);
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || length > text.size()) return std::nullopt;
  std::string bytes;
  for (const char32_t code : text.substr(0, length)) bytes.push_back(static_cast<char>(to_byte(code)));
  const std::optional<std::u32string> decoded = decode_utf8(bytes);
  if (!decoded) return std::nullopt;
  return Sequence{text.substr(0, length), decoded->front()};
}

// Real text forms such sequences too: CAFÉ™, «ÉTÉ», Fuß’. Those stand for rare characters, so a sequence counts as
// evidence only if it stands for a common one or looks like nothing that a person writes.
bool is_evidence(const Sequence& sequence) {
  const char32_t meant = sequence.meant;
  if (utf8proc_category(static_cast<utf8proc_int32_t>(meant)) == UTF8PROC_CATEGORY_CN) return false;
  if (meant < 0x180 || (meant >= 0x2000 && meant < 0x2800) || meant >= 0x1F000) return true;
  constexpr std::u32string_view kEndsAWord = U"’‘”“»«›‹…–—®™©·´•\u00a0\u00ad";
  const bool cyrillic = sequence.shown[0] >= 0x400 && sequence.shown[0] < 0x500;
  return std::ranges::any_of(sequence.shown.substr(1), [&](char32_t code) {
    const bool plausible_letter = is_letter(code) && (cyrillic || sequence.shown.size() == 2);
    return !plausible_letter && kEndsAWord.find(code) == std::u32string_view::npos;
  });
}

// Decodes `text` only if all of it, apart from ASCII, is made of sequences and one of them is evidence.
std::optional<std::u32string> decode_whole(std::u32string_view text, ToByte to_byte) {
  std::u32string meant;
  bool evidence = false;
  while (!text.empty()) {
    std::optional<Sequence> sequence = Sequence{text.substr(0, 1), text[0]};
    if (text[0] >= 0x80) {
      sequence = read_sequence(text, to_byte);
      if (!sequence) return std::nullopt;
      evidence = evidence || is_evidence(*sequence);
    }
    meant.push_back(sequence->meant);
    text.remove_prefix(sequence->shown.size());
  }
  if (!evidence) return std::nullopt;
  return meant;
}

// The second byte of "à" and of a no-break space shows as a no-break space, which pages often turn into a plain one.
std::u32string restore_no_break_spaces(std::u32string_view text) {
  std::u32string out;
  for (size_t i = 0; i < text.size(); ++i) {
    out.push_back(text[i]);
    const bool ends_capitals = i > 0 && text[i - 1] >= 'A' && text[i - 1] <= 'Z';
    if ((text[i] != U'Ã' && text[i] != U'Â') || ends_capitals || !text.substr(i + 1).starts_with(' ')) continue;
    out.push_back(0xA0);
    // "à" mostly ends a word, and then the one space stands for two.
    if (text[i] == U'Â' || text.substr(i + 1).starts_with(U"  ")) ++i;
  }
  return out;
}

// Decodes each run of Western sequences by itself, for text that is only partly damaged.
std::u32string decode_runs(std::u32string_view text) {
  std::u32string out;
  while (!text.empty()) {
    size_t length = 0;
    while (length < text.size()) {
      const std::optional<Sequence> sequence = read_sequence(text.substr(length), western_byte);
      if (!sequence) break;
      length += sequence->shown.size();
    }
    const std::u32string_view run = text.substr(0, std::max<size_t>(length, 1));
    out += decode_whole(run, western_byte).value_or(std::u32string(run));
    text.remove_prefix(run.size());
  }
  return out;
}

std::u32string undo_once(std::u32string_view text) {
  const std::u32string restored = restore_no_break_spaces(text);
  if (auto meant = decode_whole(restored, western_byte)) return *meant;
  if (auto meant = decode_whole(text, table_byte<kWindows1251>)) return *meant;
  // Mac Roman shows ordinary punctuation for many lead bytes, so ask for the leads of Latin letters and of quotes.
  if (text.find(U'√') != std::u32string_view::npos || text.find(U"‚Ä") != std::u32string_view::npos) {
    if (auto meant = decode_whole(text, table_byte<kMacRoman>)) return *meant;
  }
  return decode_runs(restored);
}

}  // namespace

std::u32string repair_mojibake(std::u32string text) {
  if (std::ranges::all_of(text, [](char32_t code) { return code < 0x80; })) return text;
  // A repair always removes a character outside ASCII, so this ends.
  for (std::u32string repaired = undo_once(text); repaired != text; repaired = undo_once(text)) text = repaired;
  return text;
}

}  // namespace diptych
