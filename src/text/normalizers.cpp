#include "text/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/error.h"
#include "base/unicode.h"
#include "io/base64.h"

namespace diptych {
namespace {

constexpr char32_t kWordMark = 0x2581;

std::u32string codes_of(std::string_view text) {
  const std::optional<std::u32string> codes = decode_utf8(text);
  if (!codes) fail("the tokenizer's character map gives bytes that are not UTF-8");
  return *codes;
}

bool is_in(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

// Unicode's White_Space, which leaves out four separators that Python counts.
bool is_white(char32_t code) { return is_space(code) && (code < 0x1C || code > 0x1F); }

bool is_ideograph(char32_t code) {
  constexpr std::array<std::array<char32_t, 2>, 7> kBlocks{{{0x3400, 0x4DBF},
                                                            {0x4E00, 0x9FFF},
                                                            {0xF900, 0xFAFF},
                                                            {0x20000, 0x2A6DF},
                                                            {0x2A700, 0x2B81F},
                                                            {0x2B920, 0x2CEAF},
                                                            {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(kBlocks, [code](const auto& block) { return code >= block[0] && code <= block[1]; });
}

bool is_bert_punctuation(char32_t code) {
  if (code < 0x80) return code > ' ' && code < 0x7F && !is_letter(code) && !is_number(code);
  return is_in(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

std::string without_accents(const std::string& text) {
  if (is_ascii(text)) return text;
  const std::unique_ptr<utf8proc_uint8_t, decltype(&free)> decomposed(
      utf8proc_NFD(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), free);
  if (!decomposed) throw std::bad_alloc();
  std::u32string codes = codes_of(reinterpret_cast<const char*>(decomposed.get()));
  std::erase_if(codes, [](char32_t code) { return is_in(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN); });
  return encode_utf8(codes);
}

// Each character on its own, so a sigma is never the final one.
std::string each_lowered(std::string_view text) {
  std::string lower;
  for (const char32_t code : codes_of(text)) {
    append_utf8(lower, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    if (code == U'İ') append_utf8(lower, 0x307);
  }
  return lower;
}

// GPT-2's pattern: a contraction; a run of letters, of numerals or of other marks, with the space before it; or spaces.
size_t gpt_word_length(std::u32string_view text) {
  for (const std::u32string_view fixed : {U"'s", U"'t", U"'re", U"'ve", U"'m", U"'ll", U"'d"}) {
    if (text.starts_with(fixed)) return fixed.size();
  }
  const auto kind = [](char32_t code) {
    return is_white(code) ? ' ' : is_letter(code) ? 'a' : is_number(code) ? '1' : '.';
  };
  const size_t first = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  size_t end = first;
  while (end < text.size() && kind(text[end]) == kind(text[first])) ++end;
  return kind(text[first]) == ' ' && end > 1 && end < text.size() ? end - 1 : end;
}

// A byte that prints stands for itself, and the others for the characters from U+0100 on.
char32_t printable_for(unsigned char byte) {
  if (byte <= ' ') return 0x100 + byte;
  if (byte >= 0x7F && byte <= 0xA0) return 0x121 + byte - 0x7F;
  return byte == 0xAD ? 0x143 : byte;
}

}  // namespace

std::string BertNormalizer::operator()(std::string_view text) const {
  std::string clean;
  for (const char32_t code : codes_of(text)) {
    const bool is_blank = code == '\t' || code == '\n' || code == '\r';
    if (code == kReplacementCharacter || (!is_blank && is_in(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO)))
      continue;
    const char* gap = separates_chinese && is_ideograph(code) ? " " : "";
    append_utf8(clean.append(gap), is_white(code) ? ' ' : code);
    clean += gap;
  }
  if (strips_accents) clean = without_accents(clean);
  return lower ? each_lowered(clean) : clean;
}

CharacterMap::CharacterMap(std::string_view bytes) {
  if (bytes.empty()) return;
  const size_t size = ByteReader(bytes).read<uint32_t>();
  if (size > bytes.size() - 4 || size < 4) fail("its precompiled_charsmap is damaged");
  trie_.resize(size / 4);
  std::memcpy(trie_.data(), bytes.data() + 4, 4 * trie_.size());
  replacements_ = bytes.substr(4 + size);
}

// That of the shortest start of `text` that has one, or null.
const char* CharacterMap::replacement(std::string_view text) const {
  const auto unit = [&](size_t node) { return node < trie_.size() ? trie_[node] : 0; };
  const auto offset = [&](size_t node) { return (unit(node) >> 10) << ((unit(node) & 0x200) >> 6); };
  size_t node = offset(0);
  for (const unsigned char byte : text) {
    node ^= byte;
    if (byte == 0 || (unit(node) & 0x800000FF) != byte) break;
    const bool has_leaf = (unit(node) & 0x100) != 0;
    node ^= offset(node);
    if (has_leaf) return replacements_.c_str() + std::min<size_t>(unit(node) & 0x7FFFFFFF, replacements_.size());
  }
  return nullptr;
}

// SentencePiece takes the longest match. `tokenizers`, which models are trained with, takes the shortest, and puts it
// in the place of a whole grapheme if that is short.
std::string CharacterMap::operator()(std::string_view text) const {
  constexpr size_t kShortGrapheme = 5;
  const std::u32string codes = codes_of(text);
  std::string mapped;
  utf8proc_int32_t state = 0;
  const auto breaks_before = [&](size_t i) {
    return i == codes.size() || utf8proc_grapheme_break_stateful(static_cast<utf8proc_int32_t>(codes[i - 1]),
                                                                 static_cast<utf8proc_int32_t>(codes[i]), &state);
  };
  for (size_t start = 0, end = 1; start < codes.size(); start = end++) {
    while (!breaks_before(end)) ++end;
    const std::string grapheme = encode_utf8(std::u32string_view(codes).substr(start, end - start));
    if (const char* whole = grapheme.size() <= kShortGrapheme ? replacement(grapheme) : nullptr) {
      mapped += whole;
      continue;
    }
    for (size_t i = start; i < end; ++i) {
      const std::string character = encode_utf8({&codes[i], 1});
      const char* own = replacement(character);
      mapped += own != nullptr ? own : character;
    }
  }
  return mapped;
}

std::string character_map_in(const UnorderedJson& normalizer) {
  if (normalizer.is_null()) return {};
  for (const UnorderedJson& step : normalizer.value("normalizers", UnorderedJson::array({normalizer}))) {
    if (step.at("type") != "Precompiled") continue;
    const std::optional<std::string> bytes = from_base64(step.at("precompiled_charsmap").get<std::string>());
    if (!bytes) fail("its precompiled_charsmap is not base64");
    return *bytes;
  }
  return {};
}

std::vector<std::string> bert_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_open = false;
  for (const char32_t code : codes_of(text)) {
    const bool is_mark = is_bert_punctuation(code);
    if (!is_white(code)) append_utf8(is_open && !is_mark ? words.back() : words.emplace_back(), code);
    is_open = !is_white(code) && !is_mark;
  }
  return words;
}

std::vector<std::string> byte_level_words(std::string_view text) {
  const std::u32string codes = codes_of(text);
  std::vector<std::string> words;
  for (std::u32string_view rest = codes; !rest.empty();) {
    const size_t length = gpt_word_length(rest);
    words.emplace_back();
    for (const unsigned char byte : encode_utf8(rest.substr(0, length))) append_utf8(words.back(), printable_for(byte));
    rest.remove_prefix(length);
  }
  return words;
}

std::vector<std::string> marked_words(std::string_view text, bool keeps_spaces) {
  std::vector<std::string> words;
  bool is_open = false;
  for (const char32_t code : codes_of(text)) {
    if (!keeps_spaces && is_white(code)) {
      is_open = false;
      continue;
    }
    const bool is_mark = code == ' ' || code == kWordMark;
    if (is_mark || !is_open) append_utf8(words.emplace_back(), kWordMark);
    if (!is_mark) append_utf8(words.back(), code);
    is_open = true;
  }
  return words;
}

}  // namespace diptych
