#pragma once

#include <functional>

#include "base/names.h"
#include "text/saved_tokenizer.h"
#include "text/subwords.h"

namespace diptych {

enum class SubwordClass : uint8_t { kBert, kRoberta, kXlmRoberta, kNllb };
inline constexpr Names<SubwordClass, 4> kSubwordClasses{{{"BertTokenizer", SubwordClass::kBert},
                                                         {"RobertaTokenizer", SubwordClass::kRoberta},
                                                         {"XLMRobertaTokenizer", SubwordClass::kXlmRoberta},
                                                         {"NllbTokenizer", SubwordClass::kNllb}}};

// The tokenizers of BERT and its heirs. As in Transformers, the class and the settings decide the steps, and the file
// gives the vocabulary.
class SubwordTokenizer : public SavedTokenizer {
 public:
  SubwordTokenizer(SubwordClass kind, const std::string& settings_text, const std::string& file_name,
                   const std::string& file, const TokenizerOptions& options);

  std::vector<int32_t> encode(std::string_view caption) const override;
  int32_t highest_id() const override { return highest_id_; }

 private:
  // It is one token wherever a text spells it.
  struct Added {
    std::string content;
    int32_t id;
    bool takes_spaces_before = false, takes_spaces_after = false;
  };

  void read_steps(SubwordClass kind, const Json& settings, const UnorderedJson& file);
  void read_added(const Json& settings, const UnorderedJson& file);
  void add(const Json& token, int32_t id);
  void choose_frame(SubwordClass kind, const Json& settings, const TokenizerOptions& options);
  std::optional<int32_t> id_of(const std::string& token) const;
  static void split_at(const std::vector<Added>& tokens, std::string_view text, std::vector<int32_t>& ids,
                       const std::function<void(std::string_view)>& between);

  Cleaning cleaning_;
  std::function<std::string(std::string_view)> normalize_;
  std::function<std::vector<std::string>(std::string_view)> words_;
  std::unique_ptr<Subwords> pieces_;
  std::vector<Added> before_normalizing_, after_normalizing_;
  std::optional<int32_t> stripped_;  // The separator, if it becomes 0.
  int32_t highest_id_ = 0;
};

}  // namespace diptych
