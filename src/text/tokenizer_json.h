#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace diptych {

// The SentencePiece model that a `tokenizer.json` was converted from. open_clip's repositories have only the latter.
// `added` gets its added tokens, by id.
std::string to_sentencepiece(std::string_view tokenizer_json, std::map<int64_t, std::string>& added);

}  // namespace diptych
