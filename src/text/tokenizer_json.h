#pragma once

#include <string>
#include <string_view>

namespace diptych {

// The SentencePiece model that a `tokenizer.json` was converted from. open_clip's repositories have only the latter.
std::string to_sentencepiece(std::string_view tokenizer_json);

}  // namespace diptych
