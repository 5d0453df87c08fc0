#pragma once

#include <array>
#include <map>
#include <string>

#include "io/file.h"

namespace diptych {

// Where Transformers may keep a CLIPTokenizer. The first is that of any tokenizer's settings.
inline constexpr std::array kClipTokenizerFiles{"tokenizer_config.json",
                                                "special_tokens_map.json",
                                                "added_tokens.json",
                                                "tokenizer.json",
                                                "vocab.json",
                                                "merges.txt"};

// `files` has those that are there, by name. Fails, naming the file and the difference, unless they are CLIP's own.
void check_is_clip_tokenizer(const std::map<std::string, fs::path>& files);

// The content of CLIP's own, by name.
std::map<std::string, std::string> clip_tokenizer_files(int64_t context_length);

}  // namespace diptych
