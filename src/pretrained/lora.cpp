#include "pretrained/lora.h"

#include "io/digest.h"
#include "models/clip/clip.h"
#include "nn/lora/adapter.h"

namespace diptych {
namespace {

template <class Kind, size_t N>
Strings spelled(const std::set<Kind>& values, const Names<Kind, N>& names) {
  Strings words;
  for (const Kind value : values) words.emplace_back(to_name(names, value));
  return words;
}

template <class Kind, size_t N>
std::set<Kind> named(const Json& words, const Names<Kind, N>& names) {
  std::set<Kind> values;
  for (const Json& word : words) values.insert(from_name(names, word.get<std::string>()));
  return values;
}

double alpha_of(const LoraOptions& options) { return options.alpha.value_or(static_cast<double>(options.rank)); }

}  // namespace

Value describe_lora(const LoraRecord& record) {
  const LoraOptions& options = record.options;
  return to_value({{"rank", options.rank},
                   {"alpha", alpha_of(options)},
                   {"dropout", options.dropout},
                   {"targets", spelled(options.targets, kLoraTargetNames)},
                   {"towers", spelled(options.towers, kTowerNames)},
                   {"blocks", options.blocks ? Json(*options.blocks) : Json()},
                   {"base", record.base},
                   {"base_sha256", record.digest},
                   {"base_model_cfg", record.clip_cfg},
                   {"trained", record.trained},
                   {"unused", record.unused}});
}

std::optional<LoraRecord> lora_record_in(const Value& checkpoint) try {
  const Value* entry = own_entry(checkpoint);
  if (entry == nullptr || entry->find("lora") == nullptr) return std::nullopt;
  const Json lora = as_json(entry->at("lora"));
  LoraRecord record;
  record.options = {.rank = lora.at("rank"), .alpha = lora.at("alpha").get<double>(), .dropout = lora.at("dropout")};
  record.options.targets = named(lora.at("targets"), kLoraTargetNames);
  record.options.towers = named(lora.at("towers"), kTowerNames);
  record.base = lora.at("base");
  record.digest = lora.at("base_sha256");
  record.is_classifier = entry->find("classifier_cfg") != nullptr;
  record.trained = lora.at("trained").get<Strings>();
  record.unused = lora.at("unused").get<Strings>();
  record.clip_cfg = lora.at("base_model_cfg");
  if (!lora.at("blocks").is_null()) record.options.blocks = lora.at("blocks").get<int64_t>();
  if (record.options.rank < 1) fail("its LoRA rank is ", record.options.rank);
  return record;
} catch (const Json::exception& error) {
  fail("its entry 'lora' is malformed: ", error.what());
}

std::string as_flags(const LoraOptions& options) {
  std::string flags = concat("--lora-rank ", options.rank, " --lora-alpha ", alpha_of(options));
  if (options.dropout > 0) flags += concat(" --lora-dropout ", options.dropout);
  if (!options.targets.empty()) flags += " --lora-targets " + join(spelled(options.targets, kLoraTargetNames), " ");
  if (!options.towers.empty()) flags += " --lora-towers " + join(spelled(options.towers, kTowerNames), " ");
  if (options.blocks) flags += concat(" --lora-blocks ", *options.blocks);
  return flags;
}

std::string digest_of_files(std::span<const fs::path> files) {
  Sha256 hash;
  for (const fs::path& file : files) hash.add(map_file(file).bytes);
  return hash.finish();
}

// The digest has checked every byte.
StateDict read_base_weights(const LoraRecord& record, std::span<const fs::path> files) {
  const std::vector list(files.begin(), files.end());
  const bool is_clips = !record.is_classifier || !record.clip_cfg.is_null();
  StateDict weights = (is_clips ? read_clip_weights : read_classifier_weights)(list, {Verify::kAllButTensors});
  if (!record.clip_cfg.is_null()) {
    weights = weights_under(weights, kImagePrefix);
    parse_clip_config(record.clip_cfg).image->as_trunk(weights);
  }
  for (const std::string& name : record.unused) weights.erase(name);
  return weights;
}

bool names_factor(std::string_view name) { return name.ends_with(kLoraDown) || name.ends_with(kLoraUp); }

StateDict extract_factors(StateDict& weights) {
  StateDict factors;
  for (const auto& [name, tensor] : weights) {
    if (names_factor(name)) factors[name] = tensor;
  }
  for (const auto& [name, tensor] : factors) weights.erase(name);
  return factors;
}

std::vector<Factors> pair_factors(const StateDict& factors) {
  std::vector<Factors> pairs;
  for (const auto& [name, down] : factors) {
    if (!name.ends_with(kLoraDown)) continue;
    Factors pair{name.substr(0, name.size() - kLoraDown.size()), down};
    const auto up = factors.find(concat(pair.matrix, kLoraUp));
    if (up == factors.end() || up->second.dim() != 2 || down.dim() < 2 || up->second.size(1) != down.size(0))
      fail(name, " has no second factor that fits it");
    pair.up = up->second;
    if (!pair.matrix.ends_with("weight")) {
      const size_t dot = pair.matrix.rfind('.');
      pair.first_output =
          static_cast<int64_t>(from_name(kLoraTargetNames, pair.matrix.substr(dot + 1))) * pair.up.size(0);
      pair.matrix = pair.matrix.substr(0, dot);
    }
    pairs.push_back(std::move(pair));
  }
  return pairs;
}

void merge_factors(StateDict& weights, const StateDict& factors, double scale) {
  std::set<std::string> copied;
  for (const auto& [name, down, up, first] : pair_factors(factors)) {
    const auto found = weights.find(name);
    if (found == weights.end() || found->second.dim() != down.dim() ||
        found->second.sizes().slice(1) != down.sizes().slice(1) || first + up.size(0) > found->second.size(0))
      fail("its adapter for ", name, " fits no matrix of its base");
    at::Tensor& matrix = found->second;
    if (copied.insert(name).second) matrix = matrix.to(at::kFloat).clone(at::MemoryFormat::Contiguous);
    matrix.flatten(1).narrow(0, first, up.size(0)).addmm_(up.clone(), down.flatten(1).clone(), /*beta=*/1, scale);
  }
}

}  // namespace diptych
