#include "text/tokenizer.h"

#include <algorithm>

#include "base/resources.h"
#include "base/unicode.h"
#include "text/bpe.h"
#include "text/clean.h"

namespace diptych {
namespace {

constexpr std::u32string_view kStartSpelling = U"<start_of_text>";
constexpr std::u32string_view kEndSpelling = U"<end_of_text>";

const BytePairEncoder& encoder() {
  static const BytePairEncoder instance(resource("bpe_simple_vocab_16e6.txt.gz"), Tokenizer::kStartOfText - 512);
  return instance;
}

// The piece that `text` starts with: a special token, a contraction, letters, one numeral, or a run of anything else.
std::u32string_view first_piece(std::u32string_view text) {
  const auto run_of = [text](auto belongs) {
    return std::u32string_view(text.begin(), std::ranges::find_if_not(text, belongs));
  };
  if (is_letter(text[0])) return run_of(is_letter);
  if (is_number(text[0])) return text.substr(0, 1);
  for (const std::u32string_view fixed : std::initializer_list<std::u32string_view>{
           kStartSpelling, kEndSpelling, U"'s", U"'ſ", U"'t", U"'re", U"'ve", U"'m", U"'ll", U"'d"}) {
    if (text.starts_with(fixed)) return fixed;
  }
  return run_of([](char32_t code) { return !is_space(code) && !is_letter(code) && !is_number(code); });
}

// At most `limit` bytes, ending between two characters.
std::string_view first_bytes(std::string_view text, size_t limit) {
  while (limit > 0 && limit < text.size() && (text[limit] & 0xC0) == 0x80) --limit;
  return text.substr(0, limit);
}

}  // namespace

std::vector<int32_t> Tokenizer::encode(std::string_view caption) const {
  const std::u32string cleaned = clean_caption(first_bytes(caption, kMaxCaptionBytes));
  std::vector<int32_t> ids;
  ids.reserve(cleaned.size() + 2);
  ids.push_back(kStartOfText);
  for (std::u32string_view rest = cleaned; !rest.empty() && std::ssize(ids) < context_length_;) {
    if (is_space(rest[0])) {
      rest.remove_prefix(1);
      continue;
    }
    const std::u32string_view piece = first_piece(rest);
    if (piece == kStartSpelling) {
      ids.push_back(kStartOfText);
    } else if (piece == kEndSpelling) {
      ids.push_back(kEndOfText);
    } else {
      encoder().encode(encode_utf8(piece), ids);
    }
    rest.remove_prefix(piece.size());
  }
  ids.resize(std::min(std::ssize(ids), context_length_ - 1));
  ids.push_back(kEndOfText);
  return ids;
}

PackedTokens Tokenizer::encode(std::span<const std::string> captions) const {
  PackedTokens tokens;
  for (const std::string& caption : captions) tokens.push_back(encode(caption));
  return tokens;
}

}  // namespace diptych
