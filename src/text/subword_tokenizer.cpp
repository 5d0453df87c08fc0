#include "text/subword_tokenizer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/suggest.h"
#include "text/normalizers.h"

namespace diptych {
namespace {

constexpr std::array kSpecialKeys{"bos_token", "eos_token", "cls_token", "sep_token",
                                  "pad_token", "unk_token", "mask_token"};

std::string spelling_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

Json with_class_defaults(SubwordClass kind, const Json& given) {
  Json settings{{"bos_token", "<s>"},   {"eos_token", "</s>"},  {"cls_token", "<s>"},    {"sep_token", "</s>"},
                {"pad_token", "<pad>"}, {"unk_token", "<unk>"}, {"mask_token", "<mask>"}};
  if (kind == SubwordClass::kBert) {
    settings = {{"cls_token", "[CLS]"}, {"sep_token", "[SEP]"},   {"pad_token", "[PAD]"},
                {"unk_token", "[UNK]"}, {"mask_token", "[MASK]"}, {"do_lower_case", true}};
  }
  for (const auto& entry : given.items()) {
    if (!entry.value().is_null()) settings[entry.key()] = entry.value();
  }
  const Json unbuilt{{"padding_side", "left"},
                     {"truncation_side", "left"},
                     {"split_special_tokens", true},
                     {"add_prefix_space", kind == SubwordClass::kXlmRoberta ? Json(false) : Json("")}};
  for (const auto& entry : unbuilt.items()) {
    if (settings.value(entry.key(), Json()) == entry.value())
      fail(entry.key(), " = ", entry.value().dump(), " is not built yet");
  }
  return settings;
}

// BERT's oldest files are a list of the pieces.
UnorderedJson as_tokenizer_json(const std::string& name, const std::string& bytes) {
  if (name.ends_with(".json")) return parse_unordered_json(bytes);
  UnorderedJson vocabulary = UnorderedJson::array();
  for (const std::string_view line : split_lines(bytes)) vocabulary.push_back(UnorderedJson::array({line}));
  return {{"model", {{"vocab", std::move(vocabulary)}}}};
}

std::string with_single_spaces(std::string text) {
  text.erase(std::ranges::unique(text, [](char a, char b) { return a == ' ' && b == ' '; }).begin(), text.end());
  return text;
}

}  // namespace

SubwordTokenizer::SubwordTokenizer(SubwordClass kind, const std::string& settings_text, const std::string& file_name,
                                   const std::string& file, const TokenizerOptions& options)
    : cleaning_(options.cleaning) {
  const Json settings = in_context(kSettingsFile, [&] { return with_class_defaults(kind, parse_json(settings_text)); });
  in_context(file_name, [&] {
    const UnorderedJson content = as_tokenizer_json(file_name, file);
    read_steps(kind, settings, content);
    read_added(settings, content);
  });
  choose_frame(kind, settings, options);
}

void SubwordTokenizer::read_steps(SubwordClass kind, const Json& settings, const UnorderedJson& file) {
  const UnorderedJson& model = file.at("model");
  const std::string unknown = spelling_of(settings.at("unk_token"));
  const std::string map = character_map_in(file.value("normalizer", UnorderedJson()));
  if (kind == SubwordClass::kBert) {
    const bool lower = settings.at("do_lower_case");
    normalize_ =
        BertNormalizer{lower, settings.value("strip_accents", lower), settings.value("tokenize_chinese_chars", true)};
    words_ = bert_words;
    pieces_ = std::make_unique<WordPiece>(pieces_in(model.at("vocab")), unknown);
  } else if (kind == SubwordClass::kRoberta) {
    normalize_ = [](std::string_view text) { return std::string(text); };
    words_ = [adds_space = settings.value("add_prefix_space", false)](std::string_view text) {
      return byte_level_words(std::string(adds_space && !text.starts_with(' ') ? " " : "").append(text));
    };
    pieces_ = std::make_unique<MergeList>(model, unknown);
  } else if (kind == SubwordClass::kXlmRoberta) {
    normalize_ = CharacterMap(map);
    words_ = [](std::string_view text) { return marked_words(text, /*keeps_spaces=*/false); };
    pieces_ = std::make_unique<Unigram>(model, unknown);
  } else {
    normalize_ = [mapped = CharacterMap(map)](std::string_view text) { return with_single_spaces(mapped(text)); };
    words_ = [](std::string_view text) { return marked_words(text, /*keeps_spaces=*/true); };
    pieces_ = std::make_unique<MergeList>(model, unknown);
  }
  highest_id_ = pieces_->size() - 1;
}

// The settings' list wins over the file's. A special token that neither has is looked up in the vocabulary.
void SubwordTokenizer::read_added(const Json& settings, const UnorderedJson& file) {
  std::map<int64_t, Json> tokens;
  for (const UnorderedJson& token : file.value("added_tokens", UnorderedJson::array()))
    tokens[token.at("id").get<int64_t>()] = Json(token);
  const Json listed = settings.value("added_tokens_decoder", Json::object());
  for (const auto& token : listed.items()) tokens[parse_int(token.key()).value_or(-1)].update(token.value());
  for (const char* key : kSpecialKeys) {
    const std::string content = settings.contains(key) ? spelling_of(settings[key]) : "";
    if (const std::optional<int32_t> id = pieces_->find(content))
      tokens.try_emplace(*id, Json{{"content", content}, {"special", true}});
  }
  for (const auto& [id, token] : tokens) {
    if (id < 0 || id > INT32_MAX) fail("the added token '", spelling_of(token), "' has no valid id");
    add(token, static_cast<int32_t>(id));
  }
}

void SubwordTokenizer::add(const Json& token, int32_t id) {
  const std::string content = spelling_of(token);
  if (token.value("single_word", false))
    fail("the added token '", content, "' has single_word, which is not built yet");
  const bool is_normalized = token.value("normalized", !token.value("special", false));
  Added added{is_normalized ? normalize_(content) : content, id, token.value("lstrip", false),
              token.value("rstrip", false)};
  if (!added.content.empty()) (is_normalized ? after_normalizing_ : before_normalizing_).push_back(std::move(added));
  highest_id_ = std::max(highest_id_, id);
}

std::optional<int32_t> SubwordTokenizer::id_of(const std::string& token) const {
  for (const std::vector<Added>* tokens : {&before_normalizing_, &after_normalizing_}) {
    if (const auto found = std::ranges::find(*tokens, token, &Added::content); found != tokens->end()) return found->id;
  }
  return pieces_->find(token);
}

void SubwordTokenizer::choose_frame(SubwordClass kind, const Json& settings, const TokenizerOptions& options) {
  const auto special = [&](const char* key) {
    const std::string token = spelling_of(settings.at(key));
    const std::optional<int32_t> id = id_of(token);
    if (!id) fail("its ", key, " '", token, "' is not in the vocabulary");
    return *id;
  };
  frame_.padding = special("pad_token");
  if (kind == SubwordClass::kNllb) {
    std::vector<std::string> codes;
    for (const std::vector<Added>* tokens : {&before_normalizing_, &after_normalizing_}) {
      for (const Added& token : *tokens) {
        if (!token.content.starts_with('<')) codes.push_back(token.content);
      }
    }
    const std::string code = options.language.empty() ? settings.value("src_lang", "eng_Latn") : options.language;
    if (std::ranges::count(codes, code) == 0)
      fail("it has no language '", code, "'.", did_you_mean(code, codes), " --language takes one of ", join(codes));
    frame_.after = {special("eos_token")};
    (settings.value("legacy_behaviour", false) ? frame_.after : frame_.before).push_back(id_of(code).value_or(0));
  } else {
    const bool is_xlm = kind == SubwordClass::kXlmRoberta;
    frame_.before = {special(is_xlm ? "bos_token" : "cls_token")};
    frame_.after = {special(is_xlm ? "eos_token" : "sep_token")};
  }
  if (!options.strips_separator) return;
  stripped_ = special("sep_token");
  std::ranges::replace(frame_.after, *stripped_, 0);
}

// The leftmost match counts, and of several there the longest.
void SubwordTokenizer::split_at(const std::vector<Added>& tokens, std::string_view text, std::vector<int32_t>& ids,
                                const std::function<void(std::string_view)>& between) {
  while (!text.empty()) {
    const Added* match = nullptr;
    size_t start = text.size();
    for (const Added& token : tokens) {
      const size_t place = text.substr(0, start + token.content.size()).find(token.content);
      if (place == std::string_view::npos) continue;
      if (match == nullptr || place < start || token.content.size() > match->content.size()) match = &token;
      start = place;
    }
    std::string_view before = text.substr(0, start);
    while (match != nullptr && match->takes_spaces_before && before.ends_with(' ')) before.remove_suffix(1);
    if (!before.empty()) between(before);
    if (match == nullptr) return;
    ids.push_back(match->id);
    text.remove_prefix(start + match->content.size());
    while (match->takes_spaces_after && text.starts_with(' ')) text.remove_prefix(1);
  }
}

std::vector<int32_t> SubwordTokenizer::encode(std::string_view caption) const {
  std::vector<int32_t> ids;
  split_at(before_normalizing_, clean_caption(caption, cleaning_), ids, [&](std::string_view raw) {
    split_at(after_normalizing_, normalize_(raw), ids, [&](std::string_view text) {
      for (const std::string& word : words_(text)) pieces_->encode(word, ids);
    });
  });
  if (stripped_) std::ranges::replace(ids, *stripped_, 0);
  return ids;
}

}  // namespace diptych
