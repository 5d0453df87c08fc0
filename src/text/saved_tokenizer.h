#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "text/clean.h"

namespace diptych {

// The files of a tokenizer that Transformers has saved, by name.
using TokenizerFiles = std::map<std::string, std::string>;

// A tokenizer from such files. Safe to use from several threads.
class SavedTokenizer {
 public:
  static constexpr const char* kSettingsFile = "tokenizer_config.json";
  static constexpr std::array kVocabularyFiles{"tokenizer.json", "spiece.model", "tokenizer.model", "vocab.txt"};

  // Those of these files that serve for such settings, with the one that Transformers reads first. One is enough.
  static std::vector<std::string> vocabulary_files(const std::string& settings);

  // The `tokenizer_class` that Transformers takes for a model's `model_type`. Empty if it is not built.
  static std::string class_for(const std::string& model_type);

  static std::shared_ptr<const SavedTokenizer> load(const TokenizerFiles& files, const TokenizerOptions& options);

  SavedTokenizer() = default;
  SavedTokenizer(const SavedTokenizer&) = delete;
  SavedTokenizer& operator=(const SavedTokenizer&) = delete;
  virtual ~SavedTokenizer() = default;

  // What goes around a caption's own ids.
  struct Frame {
    std::vector<int32_t> before, after;
    int32_t padding = 0;
  };
  const Frame& frame() const { return frame_; }

  // Without the frame.
  virtual std::vector<int32_t> encode(std::string_view caption) const = 0;

  virtual int32_t highest_id() const = 0;  // Of those that it can give.

  // Fails if the files ask for other ids than `encode` gives, for a model with that many `rows` of tokens.
  virtual void check_is_followed(int64_t /*rows*/) const {}

 protected:
  Frame frame_;
};

}  // namespace diptych
