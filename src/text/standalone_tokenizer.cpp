#include "text/standalone_tokenizer.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "text/clip_tokenizer_files.h"
#include "text/sentence_pieces.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr const char* kWholeFile = SavedTokenizer::kVocabularyFiles[0];

UnorderedJson framing(const SavedTokenizer::Frame& frame) {
  UnorderedJson steps = UnorderedJson::array(), specials = UnorderedJson::object();
  const auto add = [&](const char* name, const std::vector<int32_t>& ids) {
    if (ids.empty()) return;
    steps.push_back({{"SpecialToken", {{"id", name}, {"type_id", 0}}}});
    specials[name] = {{"id", name}, {"ids", ids}, {"tokens", Strings(ids.size(), name)}};
  };
  add("start", frame.before);
  steps.push_back({{"Sequence", {{"id", "A"}, {"type_id", 0}}}});
  add("end", frame.after);
  UnorderedJson pair = steps;
  pair.push_back({{"Sequence", {{"id", "B"}, {"type_id", 0}}}});
  return {{"type", "TemplateProcessing"}, {"single", steps}, {"pair", pair}, {"special_tokens", specials}};
}

TokenizerFiles with_padding(TokenizerFiles files, const UnorderedJson& tokenizer, const std::string& pad_token) {
  Json settings = parse_json(files.at(SavedTokenizer::kSettingsFile));
  settings["pad_token"] = pad_token;
  files[SavedTokenizer::kSettingsFile] = settings.dump(2) + "\n";
  files[kWholeFile] = tokenizer.dump();
  return files;
}

}  // namespace

TokenizerFiles standalone_tokenizer(const TokenizerFiles& files, const TokenizerOptions& options) {
  if (!files.contains(kWholeFile)) {
    log::warning("The model has no ", kWholeFile, ", which Immich needs. Transformers' save_pretrained writes one.");
    return files;
  }
  const SavedTokenizer::Frame frame = SavedTokenizer::load(files, options)->frame();
  const TokenizerFiles cleaning = with_cleaning(files, options.cleaning);
  UnorderedJson tokenizer = parse_unordered_json(cleaning.at(kWholeFile));
  tokenizer["post_processor"] = framing(frame);
  for (const UnorderedJson& token : tokenizer.at("added_tokens")) {
    if (token.at("id") == frame.padding) return with_padding(cleaning, tokenizer, token.at("content"));
  }
  fail("the tokenizer pads with ", frame.padding, ", which is none of the added_tokens of ", kWholeFile);
}

// open_clip pads with 0, which is "!", and some towers see their padding.
TokenizerFiles standalone_clip_tokenizer(int64_t context_length) {
  constexpr const char* kPieces = R"('s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+)";
  const TokenizerFiles files = clip_tokenizer_files(context_length);
  const std::vector<std::string_view> lines = split_lines(files.at("merges.txt"));
  const UnorderedJson split{
      {"type", "Split"}, {"pattern", {{"Regex", kPieces}}}, {"behavior", "Removed"}, {"invert", true}};
  const UnorderedJson bytes{
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}, {"use_regex", false}};
  const UnorderedJson tokenizer{
      {"version", "1.0"},
      {"added_tokens", UnorderedJson::array()},
      {"normalizer", {{"type", "Sequence"}, {"normalizers", {{{"type", "NFC"}}, {{"type", "Lowercase"}}}}}},
      {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", {split, bytes}}}},
      {"post_processor", framing({{Tokenizer::kStartOfText}, {Tokenizer::kEndOfText}})},
      {"model",
       {{"type", "BPE"},
        {"end_of_word_suffix", "</w>"},
        {"vocab", parse_unordered_json(files.at("vocab.json"))},
        {"merges", Strings(lines.begin() + 1, lines.end())}}}};
  return with_padding({*files.find(SavedTokenizer::kSettingsFile)}, tokenizer, "!");
}

}  // namespace diptych
