#include "models/clip/description.h"

namespace diptych {

Tokenizer make_tokenizer(const ModelDescription& description) {
  const ClipConfig& config = description.config;
  if (!description.tokenizer_files) return Tokenizer(config.text.context_length);
  return in_context("the tokenizer of " + description.name, [&] {
    auto saved = SavedTokenizer::load(*description.tokenizer_files, config.tokenizer_options);
    if (saved->highest_id() >= config.text.vocab_size)
      fail("its ids go up to ", saved->highest_id(),
           config.text.hub ? ", and the text model's vocab_size is " : ", and text_cfg.vocab_size is ",
           config.text.vocab_size);
    if (description.checks_tokenizer) saved->check_is_followed(config.text.vocab_size);
    return Tokenizer(config.text.context_length, std::move(saved));
  });
}

Value::Dict describe_in_checkpoint(const ModelDescription& description) {
  Value::Dict entry{{"format_version", kClipCheckpointVersion},
                    {"model", description.name},
                    {"model_cfg", to_value(description.model_cfg)},
                    {"preprocess_cfg", to_value(preprocess_json(description.preprocess))}};
  if (description.tokenizer_files) {
    Value::Dict files;
    for (const auto& [name, bytes] : *description.tokenizer_files)
      files.push_back({name, HostTensor{DType::kUInt8, {std::ssize(bytes)}, {1}, bytes, description.tokenizer_files}});
    entry.push_back({"tokenizer", std::move(files)});
  }
  if (const auto& start = description.start)
    entry.push_back({"start", Value::Dict{{"source", start->source},
                                          {"fingerprint", start->fingerprint},
                                          {"height", int64_t{start->image_size.height}},
                                          {"width", int64_t{start->image_size.width}}}});
  return entry;
}

const Value* own_entry(const Value& checkpoint) {
  const Value* entry = checkpoint.find("diptych");
  if (entry == nullptr) return nullptr;
  const int64_t version = entry->at("format_version").as<int64_t>();
  if (version > kLoraCheckpointVersion) {
    fail("it has format version ", version, ", and this program reads up to ", kLoraCheckpointVersion,
         ". Upgrade diptych.");
  }
  if (version < kClipCheckpointVersion) fail("it has format version ", version, ", which no release has written");
  return entry;
}

ModelDescription description_in_entry(const Value& entry) {
  ModelDescription description{.name = entry.at("model").as<std::string>(),
                               .model_cfg = as_json(entry.at("model_cfg"))};
  description.config = parse_clip_config(description.model_cfg);
  description.preprocess = parse_preprocess_config(as_json(entry.at("preprocess_cfg")), description.config.image_size);
  if (const Value* stored = entry.find("tokenizer")) {
    TokenizerFiles files;
    const auto take = [&](const char* name) {  // No other name is ever written to a folder.
      if (const Value* bytes = stored->find(name)) files[name] = bytes->as<HostTensor>().bytes;
    };
    take(SavedTokenizer::kSettingsFile);
    for (const char* name : SavedTokenizer::kVocabularyFiles) take(name);
    description.tokenizer_files = std::make_shared<TokenizerFiles>(std::move(files));
  }
  if (const Value* start = entry.find("start")) {
    const auto side = [&](const char* key) { return static_cast<int>(start->at(key).as<int64_t>()); };
    description.start = {start->at("source").as<std::string>(),
                         start->at("fingerprint").as<std::string>(),
                         {.width = side("width"), .height = side("height")}};
  }
  return description;
}

}  // namespace diptych
