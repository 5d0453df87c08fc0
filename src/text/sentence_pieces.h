#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/clean.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace diptych {

// The files of a tokenizer that Transformers has saved, by name.
using TokenizerFiles = std::map<std::string, std::string>;

// SigLIP's tokenizers, which are T5's and Gemma's kind of SentencePiece model. Safe to use from several threads.
class SentencePieces {
 public:
  static constexpr const char* kSettingsFile = "tokenizer_config.json";
  static constexpr std::array kVocabularyFiles{"tokenizer.json", "spiece.model", "tokenizer.model"};

  // Those files, with the one that Transformers reads for such settings first. One is enough.
  static std::vector<std::string> vocabulary_files(const std::string& settings);

  // The settings may add to `cleaning`.
  SentencePieces(const TokenizerFiles& files, const Cleaning& cleaning);
  ~SentencePieces();
  SentencePieces(const SentencePieces&) = delete;
  SentencePieces& operator=(const SentencePieces&) = delete;

  // Fails if the files ask for other ids than `encode` gives, for a model with that many `rows` of tokens.
  void check_is_followed(int64_t rows) const;

  // Without the end token.
  std::vector<int32_t> encode(std::string_view caption) const;

  int32_t highest_id() const;  // Of those that it can give.
  int32_t end_id() const { return end_id_; }
  int32_t padding_id() const { return padding_id_; }

 private:
  std::unique_ptr<sentencepiece::SentencePieceProcessor> processor_;
  Cleaning cleaning_;
  int32_t end_id_ = 0;
  int32_t padding_id_ = 0;
  std::map<int64_t, std::string> added_tokens_;
  std::string unfollowed_;
};

// What a tokenizer does around its SentencePiece model.
struct TokenizerExtras {
  std::map<int64_t, std::string> added_tokens;  // By id.
  std::optional<bool> pads_left;
  bool adds_only_an_end = false;
};

// The SentencePiece model that a `tokenizer.json` was converted from. open_clip's repositories have only the latter.
std::string to_sentencepiece(std::string_view tokenizer_json, TokenizerExtras& extras);

}  // namespace diptych
