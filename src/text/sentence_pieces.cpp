#include "text/sentence_pieces.h"

#include <sentencepiece_processor.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace diptych {
namespace {

void check_settings_are_built(const Json& settings) {
  if (settings.value("add_bos_token", Json()) == true) fail("add_bos_token = true is not built yet");
  if (settings.value("add_eos_token", Json()) == false) fail("add_eos_token = false is not built yet");
  if (settings.value("padding_side", Json()) == "left") fail("padding_side = \"left\" is not built yet");
}

// Empty if there is nothing. Gemma's classes pad on the left, and add no end token, unless they are told to.
std::string unfollowed_in(const std::string& kind, const Json& settings, const TokenizerExtras& extras) {
  if (settings.value("truncation_side", Json()) == "left") return "truncation_side = \"left\"";
  const bool is_gemmas = kind == "GemmaTokenizer" || kind == "Siglip2Tokenizer";
  if (!settings.contains("padding_side") && extras.pads_left.value_or(is_gemmas))
    return "padding on the left, which it has without padding_side = \"right\",";
  if (is_gemmas && !settings.contains("add_eos_token") && !extras.adds_only_an_end)
    return "a text that does not get just an end token, as it does with add_eos_token = true,";
  return {};
}

}  // namespace

SentencePieces::SentencePieces(const std::string& kind, const std::string& settings_text, const std::string& file_name,
                               const std::string& file, const Cleaning& cleaning)
    : processor_(std::make_unique<sentencepiece::SentencePieceProcessor>()), cleaning_(cleaning) {
  TokenizerExtras extras;
  in_context(file_name, [&] {
    const auto status =
        processor_->LoadFromSerializedProto(file_name.ends_with(".json") ? to_sentencepiece(file, extras) : file);
    if (!status.ok()) fail("it is not a SentencePiece model: ", status.message());
  });

  in_context(kSettingsFile, [&] {
    const Json settings = parse_json(settings_text);
    check_settings_are_built(settings);
    const auto id_of = [&](const char* key) {
      const Json& token = settings.at(key);
      const auto piece = (token.is_object() ? token.at("content") : token).get<std::string>();
      const int id = processor_->PieceToId(piece);
      if (processor_->IdToPiece(id) != piece) fail("its ", key, " '", piece, "' is not in the vocabulary");
      return id;
    };
    const Json added = settings.value("added_tokens_decoder", Json::object());
    for (const auto& token : added.items())
      extras.added_tokens[parse_int(token.key()).value_or(0)] = token.value().at("content").get<std::string>();
    added_tokens_ = extras.added_tokens;
    unfollowed_ = unfollowed_in(kind, settings, extras);
    frame_ = {.after = {id_of("eos_token")}, .padding = id_of("pad_token")};
    const Json own = settings.value(kOwnTokenizerKey, Json::object());
    cleaning_.split_at_underscores |= own.value("canonicalize", false);
    cleaning_.drop_punctuation |= kind == kSiglipClass || own.value("canonicalize", false);
    cleaning_.lower |= settings.value("do_lower_case", Json(kind.starts_with("Siglip"))) == true;
  });
}

SentencePieces::~SentencePieces() = default;

// T5's has special tokens after its vocabulary, for which a model has no rows.
int32_t SentencePieces::highest_id() const {
  int32_t id = processor_->GetPieceSize() - 1;
  while (id > 0 && processor_->IsControl(id)) --id;
  return std::max({id, frame_.after[0], frame_.padding});
}

void SentencePieces::check_is_followed(int64_t rows) const {
  if (!unfollowed_.empty()) fail(unfollowed_, " is not built yet");
  const auto added = added_tokens_.lower_bound(processor_->GetPieceSize());
  if (added != added_tokens_.end() && added->first < rows)
    fail("it has the added token '", added->second, "', and those are not built yet");
}

std::vector<int32_t> SentencePieces::encode(std::string_view caption) const {
  std::vector<int32_t> ids;
  const auto status = processor_->Encode(clean_caption(caption, cleaning_), &ids);
  if (!status.ok()) fail("cannot tokenize the caption: ", status.message());
  return ids;
}

}  // namespace diptych
