#pragma once

#include <string>
#include <vector>

#include "base/json.h"

// What Hugging Face's `tokenizers` does to a text before it cuts words into pieces. All texts are UTF-8.
namespace diptych {

struct BertNormalizer {
  bool lower, strips_accents, separates_chinese;

  std::string operator()(std::string_view text) const;
};

// SentencePiece's table of replacements, which is NFKC and a little more.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view bytes = {});  // Without any, it changes nothing.

  std::string operator()(std::string_view text) const;

 private:
  const char* replacement(std::string_view text) const;

  std::vector<uint32_t> trie_;  // A double array.
  std::string replacements_;    // Each ends in a zero.
};

// The bytes of the map in the `normalizer` of a `tokenizer.json`. Empty if it has none.
std::string character_map_in(const UnorderedJson& normalizer);

// BERT's: what lies between spaces, with each punctuation mark apart.
std::vector<std::string> bert_words(std::string_view text);

// GPT-2's, each with the space before it, and with a printable character for each byte.
std::vector<std::string> byte_level_words(std::string_view text);

// SentencePiece's, each of which starts with U+2581 in the place of a space. With `keeps_spaces`, a space that no word
// follows is one too.
std::vector<std::string> marked_words(std::string_view text, bool keeps_spaces);

}  // namespace diptych
