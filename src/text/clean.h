#pragma once

#include <string>
#include <string_view>

namespace diptych {

// A caption as open_clip's tokenizer sees it: damage repaired as ftfy does, HTML unescaped, and lower-cased.
// Whitespace is left as it is, since it only separates pieces. Fails if `caption` is not UTF-8.
std::u32string clean_caption(std::string_view caption);

// What follows that repair, for the tokenizers that see whitespace.
struct Cleaning {
  bool lower = false;
  bool split_at_underscores = false;
  bool drop_punctuation = false;  // ASCII's.
};

// What open_clip's `tokenizer_kwargs` ask of a tokenizer that Transformers has saved.
struct TokenizerOptions {
  Cleaning cleaning;
  bool strips_separator = false;  // Each separator becomes id 0.
  std::string language;           // NLLB's code for that of the texts. Empty for the tokenizer's own.
};

// Its words, with one space between them.
std::string clean_caption(std::string_view caption, const Cleaning& cleaning);

// The steps of the repair.

// Replaces character references as a browser does, so `&copy 2020` and `&#39` count too. Python's `html.unescape`.
std::u32string unescape_html(std::u32string_view text);

// Replaces only references that end in a semicolon, including upper-cased ones such as `&EACUTE;`.
std::u32string unescape_terminated_html(std::u32string_view text);

// Undoes UTF-8 that was read as Latin-1, Windows-1252, Windows-1251 or Mac Roman, once or several times: "cafÃ©"
// becomes "café". Leaves text alone when it could be what a person wrote.
std::u32string repair_mojibake(std::u32string text);

}  // namespace diptych
