#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace diptych {

// The tokens of several captions, end to end, with no padding.
struct PackedTokens {
  std::vector<int32_t> ids;
  std::vector<int64_t> offsets{0};  // Caption i is ids[offsets[i], offsets[i + 1]).

  int64_t size() const { return std::ssize(offsets) - 1; }
  std::span<const int32_t> operator[](int64_t i) const {
    return std::span(ids).subspan(offsets[i], offsets[i + 1] - offsets[i]);
  }
  void push_back(std::span<const int32_t> caption) {
    ids.insert(ids.end(), caption.begin(), caption.end());
    offsets.push_back(std::ssize(ids));
  }
};

class SavedTokenizer;

// CLIP's tokenizer, or one that Transformers has saved. It is cheap to copy, and safe to use from several threads.
class Tokenizer {
 public:
  static constexpr int32_t kStartOfText = 49406;
  static constexpr int32_t kEndOfText = 49407;
  static constexpr int32_t kVocabularySize = 49408;
  static constexpr size_t kMaxCaptionBytes = 16384;  // The rest of a longer caption is not read.

  Tokenizer() = default;
  explicit Tokenizer(int64_t context_length, std::shared_ptr<const SavedTokenizer> saved = nullptr)
      : context_length_(context_length), saved_(std::move(saved)) {}

  int64_t context_length() const { return context_length_; }

  // The caption between its start and end tokens, cut to the context length and not padded.
  std::vector<int32_t> encode(std::string_view caption) const;
  PackedTokens encode(std::span<const std::string> captions) const;

  // Each caption, filled up to the context length.
  PackedTokens padded(const PackedTokens& tokens) const;

  // The text of CLIP's ids, without the start and end tokens. What is not UTF-8 in it is left out.
  static std::string decode(std::span<const int32_t> ids);

 private:
  int64_t context_length_ = 77;
  std::shared_ptr<const SavedTokenizer> saved_;  // Null for CLIP's.
};

}  // namespace diptych
