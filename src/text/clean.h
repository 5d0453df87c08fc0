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

// Its words, with one space between them.
std::string clean_caption(std::string_view caption, const Cleaning& cleaning);

}  // namespace diptych
