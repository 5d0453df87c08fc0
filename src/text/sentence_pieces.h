#pragma once

#include <optional>

#include "text/saved_tokenizer.h"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace diptych {

// SigLIP's tokenizers, which are T5's and Gemma's kind of SentencePiece model.
class SentencePieces : public SavedTokenizer {
 public:
  // Other classes number their pieces differently, or put other tokens around them.
  static constexpr const char* kSiglipClass = "SiglipTokenizer";
  static constexpr std::array kClasses{"T5Tokenizer", "GemmaTokenizer", kSiglipClass, "Siglip2Tokenizer"};

  // The settings may add to `cleaning`.
  SentencePieces(const std::string& kind, const std::string& settings_text, const std::string& file_name,
                 const std::string& file, const Cleaning& cleaning);
  ~SentencePieces() override;

  std::vector<int32_t> encode(std::string_view caption) const override;
  int32_t highest_id() const override;
  void check_is_followed(int64_t rows) const override;

 private:
  std::unique_ptr<sentencepiece::SentencePieceProcessor> processor_;
  Cleaning cleaning_;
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

// Such a tokenizer's files, changed so that Transformers cleans a text as open_clip does before it calls Transformers.
TokenizerFiles with_cleaning(TokenizerFiles files, const Cleaning& cleaning);

// The key of the settings under which those files keep what they were made from.
constexpr const char* kOwnTokenizerKey = "diptych";

}  // namespace diptych
