#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace diptych {

// What a tokenizer does around its SentencePiece model.
struct TokenizerExtras {
  std::map<int64_t, std::string> added_tokens;  // By id.
  std::optional<bool> pads_left;
  bool adds_only_an_end = false;
};

// The SentencePiece model that a `tokenizer.json` was converted from. open_clip's repositories have only the latter.
std::string to_sentencepiece(std::string_view tokenizer_json, TokenizerExtras& extras);

}  // namespace diptych
