#include "models/description.h"

#include "formats/value_json.h"

namespace diptych {

Value::Dict describe_in_checkpoint(const ModelDescription& description) {
  return {{"format_version", kClipCheckpointVersion},
          {"model", description.name},
          {"model_cfg", to_value(description.model_cfg)},
          {"preprocess_cfg", to_value(preprocess_json(description.preprocess))}};
}

const Value* own_entry(const Value& checkpoint) {
  const Value* entry = checkpoint.find("diptych");
  if (entry == nullptr) return nullptr;
  const int64_t version = entry->at("format_version").as<int64_t>();
  if (version > kCheckpointVersion) {
    fail("it has format version ", version, ", and this program reads up to ", kCheckpointVersion,
         ". Upgrade diptych.");
  }
  return entry;
}

std::optional<ModelDescription> description_in_checkpoint(const Value& checkpoint) {
  const Value* entry = own_entry(checkpoint);
  if (entry == nullptr) return std::nullopt;
  if (entry->find("classifier_cfg") != nullptr) fail(kIsClassifier);
  ModelDescription description{.name = entry->at("model").as<std::string>(),
                               .model_cfg = as_json(entry->at("model_cfg"))};
  description.config = parse_clip_config(description.model_cfg);
  description.preprocess =
      parse_preprocess_config(as_json(entry->at("preprocess_cfg")), description.config.vision.image_size);
  return description;
}

}  // namespace diptych
