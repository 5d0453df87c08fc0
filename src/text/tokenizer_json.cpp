#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/protobuf.h"
#include "text/normalizers.h"
#include "text/sentence_pieces.h"

// Of sentencepiece_model.proto:
//   ModelProto { repeated Piece pieces = 1; TrainerSpec trainer_spec = 2; NormalizerSpec normalizer_spec = 3; }
//   Piece { string piece = 1; float score = 2; Type type = 3; }
//   TrainerSpec { ModelType model_type = 3; bool byte_fallback = 35; }
//   NormalizerSpec { bytes precompiled_charsmap = 2; bool add_dummy_prefix = 3; bool remove_extra_whitespaces = 4; }
namespace diptych {
namespace {

using namespace protobuf;

enum class PieceType : uint8_t { kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4, kByte = 6 };
constexpr int kBytes = 256;
constexpr uint64_t kUnigramModel = 1, kBpeModel = 2;

struct Piece {
  std::string text;
  float score = 0;
  PieceType type = PieceType::kNormal;
};

// The merges of a BPE model apply in the order of the ids that they make, so the list of them is not needed.
std::vector<Piece> pieces_of(const UnorderedJson& vocabulary) {
  std::vector<Piece> pieces(vocabulary.size());
  for (size_t next = 0; const auto& entry : vocabulary.items()) {
    const UnorderedJson& value = entry.value();
    const size_t id = vocabulary.is_array() ? next++ : value.get<size_t>();
    if (id >= pieces.size()) fail("its ids have gaps");
    pieces[id] = vocabulary.is_array() ? Piece{value.at(0), value.at(1)} : Piece{entry.key(), -static_cast<float>(id)};
  }
  return pieces;
}

// A special token is never matched, so a caption that spells one out stays text.
void mark_types(std::vector<Piece>& pieces, const UnorderedJson& tokenizer) {
  const UnorderedJson& model = tokenizer.at("model");
  for (const UnorderedJson& added : tokenizer.at("added_tokens")) {
    if (const auto id = added.at("id").get<size_t>(); id < pieces.size())
      pieces[id].type = added.at("special") == true ? PieceType::kControl : PieceType::kUserDefined;
  }
  const auto unknown = model.contains("unk_id") ? model.at("unk_id").get<size_t>()
                                                : model.at("vocab").at(model.at("unk_token")).get<size_t>();
  pieces.at(unknown).type = PieceType::kUnknown;
  if (!model.value("byte_fallback", false)) return;
  // They follow each other. Gemma's file spells one of them as a tab.
  const auto first = std::ranges::find(pieces, "<0x00>", &Piece::text);
  if (pieces.end() - first < kBytes) fail("it falls back to bytes, and has no piece for each");
  for (int byte = 0; byte < kBytes; ++byte)
    first[byte] = {.text = string_printf("<0x%02X>", byte), .type = PieceType::kByte};
}

TokenizerExtras extras_of(const UnorderedJson& tokenizer) {
  TokenizerExtras extras;
  for (const UnorderedJson& token : tokenizer.at("added_tokens"))
    extras.added_tokens[token.at("id").get<int64_t>()] = token.at("content").get<std::string>();
  if (const UnorderedJson padding = tokenizer.value("padding", UnorderedJson()); padding.contains("direction"))
    extras.pads_left = padding["direction"] == "Left";
  if (const UnorderedJson last = tokenizer.value("post_processor", UnorderedJson()); last.contains("single"))
    extras.adds_only_an_end = last["single"].size() == 2 && last["single"][1].contains("SpecialToken");
  return extras;
}

UnorderedJson replacing(const char* pattern, const char* by) {
  return {{"type", "Replace"}, {"pattern", {{"Regex", pattern}}}, {"content", by}};
}

UnorderedJson cleaning_steps(const Cleaning& cleaning) {
  UnorderedJson steps = UnorderedJson::array();
  if (cleaning.split_at_underscores) steps.push_back(replacing("_", " "));
  if (cleaning.drop_punctuation) steps.push_back(replacing(R"([!-/:-@\[-`{-~])", ""));
  if (cleaning.lower) steps.push_back({{"type", "Lowercase"}});
  steps.push_back(replacing(R"(\s+)", " "));
  steps.push_back({{"type", "Strip"}, {"strip_left", true}, {"strip_right", true}});
  return steps;
}

}  // namespace

std::string to_sentencepiece(std::string_view tokenizer_json, TokenizerExtras& extras) {
  const UnorderedJson tokenizer = parse_unordered_json(tokenizer_json);
  const UnorderedJson& model = tokenizer.at("model");
  const bool is_unigram = model.at("type") == "Unigram";
  if (!is_unigram && model.at("type") != "BPE") fail("a ", model.at("type").dump(), " model is not built yet");
  std::vector<Piece> pieces = pieces_of(model.at("vocab"));
  mark_types(pieces, tokenizer);
  extras = extras_of(tokenizer);
  std::string proto;
  for (const Piece& piece : pieces) {
    proto += bytes_field(
        1, bytes_field(1, piece.text) + real_field(2, piece.score) + integer_field(3, static_cast<int>(piece.type)));
  }
  proto += bytes_field(2, integer_field(3, is_unigram ? kUnigramModel : kBpeModel) +
                              integer_field(35, model.value("byte_fallback", false) ? 1 : 0));
  // T5's start a text with a space and shorten runs of them, and Gemma's do neither.
  const uint64_t tidies = is_unigram ? 1 : 0;
  return proto + bytes_field(3, bytes_field(2, character_map_in(tokenizer.at("normalizer"))) +
                                    integer_field(3, tidies) + integer_field(4, tidies));
}

// A class of Transformers' own would build its steps anew. The plain one runs those of the file.
TokenizerFiles with_cleaning(TokenizerFiles files, const Cleaning& cleaning) {
  if (!cleaning.lower) return files;
  const auto file = files.find(SavedTokenizer::kVocabularyFiles[0]);
  if (file == files.end())
    fail_usage("Transformers cannot clean texts as this model does without a ", SavedTokenizer::kVocabularyFiles[0]);
  UnorderedJson tokenizer = parse_unordered_json(file->second), steps = cleaning_steps(cleaning);
  if (const UnorderedJson own = tokenizer["normalizer"]; !own.is_null()) {
    for (const UnorderedJson& step : own.value("normalizers", UnorderedJson::array({own}))) steps.push_back(step);
  }
  tokenizer["normalizer"] = {{"type", "Sequence"}, {"normalizers", steps}};
  file->second = tokenizer.dump();

  Json settings = parse_json(files.at(SavedTokenizer::kSettingsFile));
  settings[kOwnTokenizerKey] = {{"tokenizer_class", settings.at("tokenizer_class")},
                                {"canonicalize", cleaning.drop_punctuation}};
  settings.update({{"tokenizer_class", "PreTrainedTokenizerFast"}, {"do_lower_case", true}, {"padding_side", "right"}});
  files[SavedTokenizer::kSettingsFile] = settings.dump(2) + "\n";
  return files;
}

}  // namespace diptych
