#include "text/saved_tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "text/sentence_pieces.h"
#include "text/subword_tokenizer.h"

namespace diptych {
namespace {

std::string class_named_in(const std::string& settings) {
  return in_context(SavedTokenizer::kSettingsFile, [&] {
    const Json given = parse_json(settings);
    std::string name = replace_all(given.value(kOwnTokenizerKey, given).value("tokenizer_class", ""), "Fast", "");
    if (!find_name(kSubwordClasses, name) && std::ranges::count(SentencePieces::kClasses, name) == 0) {
      fail("the class '", name, "' is not one of ", join(std::views::keys(kSubwordClasses)), ", ",
           join(SentencePieces::kClasses));
    }
    return name;
  });
}

}  // namespace

std::vector<std::string> SavedTokenizer::vocabulary_files(const std::string& settings) {
  const auto [json, spiece, gemmas, list] = kVocabularyFiles;
  const std::string name = class_named_in(settings);
  if (name == SentencePieces::kSiglipClass) return {spiece, json, gemmas};
  const std::optional<SubwordClass> kind = find_name(kSubwordClasses, name);
  if (!kind) return {json, spiece, gemmas};
  if (kind == SubwordClass::kBert) return {json, list};
  return {json};
}

std::string SavedTokenizer::class_for(const std::string& model_type) {
  constexpr Names<const char*, 6> kByModel{{{"bert", "BertTokenizer"},
                                            {"roberta", "RobertaTokenizer"},
                                            {"xlm-roberta", "XLMRobertaTokenizer"},
                                            {"nllb", "NllbTokenizer"},
                                            {"t5", "T5Tokenizer"},
                                            {"mt5", "T5Tokenizer"}}};
  return find_name(kByModel, model_type).value_or("");
}

std::shared_ptr<const SavedTokenizer> SavedTokenizer::load(const TokenizerFiles& files,
                                                           const TokenizerOptions& options) {
  if (!files.contains(kSettingsFile)) fail(kSettingsFile, " is missing");
  const std::string& settings = files.at(kSettingsFile);
  const std::vector<std::string> names = vocabulary_files(settings);
  const auto name = std::ranges::find_if(names, [&](const std::string& one) { return files.contains(one); });
  if (name == names.end()) fail("there is none of ", join(names));
  const std::string class_name = class_named_in(settings);
  const std::optional<SubwordClass> kind = find_name(kSubwordClasses, class_name);
  if (!options.language.empty() && kind != SubwordClass::kNllb)
    fail("only NLLB's is told a language, and this is a ", class_name, ". Leave --language out.");
  if (kind) return std::make_shared<SubwordTokenizer>(*kind, settings, *name, files.at(*name), options);
  if (options.strips_separator) fail("strip_sep_token needs a separator, and a ", class_name, " has none");
  return std::make_shared<SentencePieces>(class_name, settings, *name, files.at(*name), options.cleaning);
}

}  // namespace diptych
