#include "text/tokenizer.h"

#include <algorithm>

#include "base/strings.h"
#include "base/unicode.h"
#include "text/bpe.h"
#include "text/clean.h"
#include "text/saved_tokenizer.h"

namespace diptych {
namespace {

constexpr std::u32string_view kStartSpelling = U"<start_of_text>";
constexpr std::u32string_view kEndSpelling = U"<end_of_text>";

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

// Stops once it has `enough`.
std::vector<int32_t> encode_as_clip(std::string_view caption, int64_t enough) {
  const std::u32string cleaned = clean_caption(caption);
  std::vector<int32_t> ids;
  ids.reserve(cleaned.size() + 2);
  for (std::u32string_view rest = cleaned; !rest.empty() && std::ssize(ids) < enough;) {
    if (is_space(rest[0])) {
      rest.remove_prefix(1);
      continue;
    }
    const std::u32string_view piece = first_piece(rest);
    if (piece == kStartSpelling) {
      ids.push_back(Tokenizer::kStartOfText);
    } else if (piece == kEndSpelling) {
      ids.push_back(Tokenizer::kEndOfText);
    } else {
      clip_encoder().encode(encode_utf8(piece), ids);
    }
    rest.remove_prefix(piece.size());
  }
  return ids;
}

}  // namespace

std::vector<int32_t> Tokenizer::encode(std::string_view caption) const {
  caption = first_bytes(caption, kMaxCaptionBytes);
  static const SavedTokenizer::Frame kClipFrame{{kStartOfText}, {kEndOfText}};
  const SavedTokenizer::Frame& frame = saved_ ? saved_->frame() : kClipFrame;
  const int64_t room = std::max<int64_t>(0, context_length_ - std::ssize(frame.before) - std::ssize(frame.after));
  std::vector<int32_t> ids = saved_ ? saved_->encode(caption) : encode_as_clip(caption, room);
  ids.resize(std::min(std::ssize(ids), room));
  ids.insert(ids.begin(), frame.before.begin(), frame.before.end());
  ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  ids.erase(ids.begin(), ids.end() - std::min(std::ssize(ids), context_length_));  // A context of 1 holds the end.
  return ids;
}

PackedTokens Tokenizer::encode(std::span<const std::string> captions) const {
  PackedTokens tokens;
  for (const std::string& caption : captions) tokens.push_back(encode(caption));
  return tokens;
}

PackedTokens Tokenizer::padded(const PackedTokens& tokens) const {
  PackedTokens full;
  for (int64_t i = 0; i < tokens.size(); ++i) {
    std::vector<int32_t> ids(tokens[i].begin(), tokens[i].end());
    ids.resize(context_length_, saved_ ? saved_->frame().padding : 0);
    full.push_back(ids);
  }
  return full;
}

std::string Tokenizer::decode(std::span<const int32_t> ids) {
  std::string bytes;
  for (const int32_t id : ids) {
    if (id < kStartOfText) bytes += clip_encoder().spelling(id);
  }
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    if (const std::optional<char32_t> code = take_character(rest)) append_utf8(text, *code);
  }
  return std::string(trim(text));
}

}  // namespace diptych
