#include "text/clip_tokenizer_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/bpe.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr int32_t kFirstMerge = 512;
constexpr std::string_view kStart = "<|startoftext|>", kEnd = "<|endoftext|>";

std::string token_of(int32_t id) {
  if (id < Tokenizer::kStartOfText) return clip_encoder().name(id);
  return std::string(id == Tokenizer::kStartOfText ? kStart : kEnd);
}

std::vector<std::string> own_merges() {
  std::vector<std::string> merges;
  for (int32_t id = kFirstMerge; id < Tokenizer::kStartOfText; ++id) merges.push_back(clip_encoder().name(id, " "));
  return merges;
}

std::string content_of(const UnorderedJson& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

void check_not_added(const std::string& token) {
  if (token != kStart && token != kEnd) fail("it has the added token '", token, "'");
}

void check_settings(const UnorderedJson& settings) {
  const auto setting = [&](const char* key) { return settings.value(key, UnorderedJson()); };
  const auto require = [&](bool holds, const char* key) {
    if (!holds) fail("it has ", key, " = ", setting(key).dump());
  };
  const UnorderedJson kind = setting("tokenizer_class");
  require(kind.is_null() || kind == "CLIPTokenizer" || kind == "CLIPTokenizerFast", "tokenizer_class");
  for (const char* key : {"padding_side", "truncation_side"}) require(setting(key) != "left", key);
  for (const auto& [key, usual] : {std::pair{"bos_token", kStart}, {"eos_token", kEnd}})
    require(setting(key).is_null() || content_of(setting(key)) == usual, key);
  // Any special token is split off wherever a text spells it.
  for (const char* key : {"pad_token", "unk_token", "sep_token", "cls_token", "mask_token"}) {
    if (!setting(key).is_null()) check_not_added(content_of(setting(key)));
  }
  for (const char* key : {"added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"}) {
    for (const UnorderedJson& token : setting(key)) check_not_added(content_of(token));
  }
}

void check_vocabulary(const UnorderedJson& ids) {
  for (int32_t id = 0; id < Tokenizer::kVocabularySize; ++id) {
    const std::string token = token_of(id);
    const auto found = ids.find(token);
    if (found == ids.end() || *found != id) fail("it has another vocabulary, in which '", token, "' is not ", id);
  }
}

void check_whole(const UnorderedJson& tokenizer) {
  for (const UnorderedJson& token : tokenizer.at("added_tokens")) check_not_added(content_of(token));
  check_vocabulary(tokenizer.at("model").at("vocab"));
  std::vector<std::string> merges;
  for (const UnorderedJson& merge : tokenizer.at("model").at("merges"))
    merges.push_back(merge.is_array() ? join(merge.get<std::vector<std::string>>(), " ") : merge.get<std::string>());
  if (merges != own_merges()) fail("it has other merges");
}

void check_merges_file(const std::string& text) {
  std::vector<std::string> merges;
  for (const std::string_view line : split_lines(text)) {
    if (!line.empty() && !line.starts_with("#version")) merges.emplace_back(line);
  }
  if (merges != own_merges()) fail("it has other merges");
}

}  // namespace

void check_is_clip_tokenizer(const std::map<std::string, fs::path>& files) {
  const auto check = [&](const char* name, void (*check_json)(const UnorderedJson&)) {
    if (files.contains(name)) in_context(name, [&] { check_json(parse_unordered_json(read_file(files.at(name)))); });
    return files.contains(name);
  };
  check("tokenizer_config.json", check_settings);
  check("special_tokens_map.json", check_settings);
  check("added_tokens.json", [](const UnorderedJson& ids) {
    for (const auto& token : ids.items()) check_not_added(token.key());
  });
  if (check("tokenizer.json", check_whole)) return;
  check("vocab.json", check_vocabulary);
  if (files.contains("merges.txt"))
    in_context("merges.txt", [&] { check_merges_file(read_file(files.at("merges.txt"))); });
}

std::map<std::string, std::string> clip_tokenizer_files(int64_t context_length) {
  UnorderedJson ids;
  for (int32_t id = 0; id < Tokenizer::kVocabularySize; ++id) ids[token_of(id)] = id;
  const Json settings{{"tokenizer_class", "CLIPTokenizer"},
                      {"model_max_length", context_length},
                      {"bos_token", kStart},
                      {"eos_token", kEnd},
                      {"pad_token", kEnd},
                      {"unk_token", kEnd}};
  return {{"vocab.json", ids.dump()},
          {"merges.txt", concat("#version: 0.2\n", join(own_merges(), "\n"), "\n")},
          {"tokenizer_config.json", settings.dump(2) + "\n"}};
}

}  // namespace diptych
