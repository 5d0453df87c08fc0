#include "pretrained/towers.h"

#include "base/log.h"
#include "base/resources.h"
#include "models/clip/clip.h"
#include "models/text/hub_config.h"
#include "pretrained/repository.h"
#include "pretrained/transformers_config.h"
#include "pretrained/weights.h"

namespace diptych {
namespace {

constexpr const char* kTextModelPrefix = "text.transformer.";
constexpr const char* kTrunkPrefix = "visual.trunk.";

const Json& known_towers() {
  static const Json towers = parse_json(resource("towers.json"));
  return towers;
}

std::string name_in(const Json& model_cfg, const char* part, const char* key) {
  const Json tower = model_cfg.is_object() ? model_cfg.value(part, Json()) : Json();
  return tower.is_object() && tower.value(key, Json()).is_string() ? tower[key].get<std::string>() : "";
}

// The weights may be those of the model with a head for some task, or of an encoder with its decoder.
std::optional<std::string> encoder_name(std::string name, HubModel model) {
  for (const std::string_view prefix : {"bert.", "roberta.", "model."}) {
    if (name.starts_with(prefix)) name.erase(0, prefix.size());
  }
  if (model == HubModel::kM2m100) {
    if (name == "shared.weight" || name == "lm_head.weight" || name == "decoder.embed_tokens.weight")
      return "embed_tokens.weight";  // All four are one table, of which a file keeps any.
    return name.starts_with("encoder.") ? std::optional(name.substr(name.find('.') + 1)) : std::nullopt;
  }
  if (!name.starts_with("embeddings.") && !name.starts_with("encoder.") && !name.starts_with("pooler."))
    return std::nullopt;
  return replace_all(replace_all(name, "LayerNorm.gamma", "LayerNorm.weight"), "LayerNorm.beta", "LayerNorm.bias");
}

void add_text_weights(TowerWeights& towers, const std::string& name, const HubTextConfig& hub,
                      const fs::path& cache_dir) {
  const std::vector<fs::path> files = Repository::named(name, cache_dir).weight_files();
  for (const auto& [theirs, tensor] : read_tensors(files, {})) {
    const std::optional<std::string> ours = encoder_name(theirs, hub.model);
    if (!ours) continue;
    at::Tensor& place = towers.weights[kTextModelPrefix + *ours];
    if (!place.defined() || theirs.find("encoder.") != std::string::npos) place = tensor;
  }
  towers.whole.emplace_back(kTextModelPrefix);
  towers.heads.push_back(concat(kTextModelPrefix, "pooler."));
  towers.files.insert(towers.files.end(), files.begin(), files.end());
  log::info("The text tower starts from ", name);
}

// Without a source, it is the weights that timm has under the tower's name.
ModelRequest image_request(const std::string& timm_name, const ModelRequest& request) {
  const std::string source = request.pretrained_image.value_or("");
  ModelRequest trunk{.model = source, .cache_dir = request.cache_dir};
  if (source.empty()) {
    const Json tag = known_towers().at("image").value(timm_name, Json());
    if (tag.is_null() && timm_name.find('.') == std::string::npos)
      fail("timm has no weights for ", timm_name, ". Name some, as in --pretrained-image hf-hub:REPO.");
    trunk.model = tag.is_null() ? timm_name : concat(timm_name, ".", tag.get<std::string>());
  } else if (is_file(source)) {
    trunk.model = timm_name.substr(0, timm_name.find('.'));
    trunk.pretrained = source;
  }
  return trunk;
}

// None of these shows in a shape.
void check_same_trunk(const Outline& given, const Outline& own) {
  if (!given.transformer || !own.transformer) return;
  const auto settings = [](const TransformerConfig& blocks) {
    return concat("num_heads ", blocks.heads, ", act_layer ", to_name(kGeluNames, blocks.gelu), " and norm_eps ",
                  python_repr(blocks.norm_eps));
  };
  if (settings(*given.transformer) != settings(*own.transformer)) {
    fail("the weights are for ", settings(*given.transformer), ", and the image tower has ", settings(*own.transformer),
         ". Set those in vision_cfg.timm_model_args.");
  }
}

void add_image_weights(ResolvedModel& model, const ModelRequest& request) {
  ModelDescription& description = model.description;
  const std::string timm_name = name_in(description.model_cfg, "vision_cfg", "timm_model_name");
  if (timm_name.empty())
    fail("it is for a tower of timm's, and ", description.name, " has no vision_cfg.timm_model_name");
  ModelRequest wanted = image_request(timm_name, request);
  wanted.image_size = description.config.image_size;
  const ResolvedClassifier trunk = resolve_classifier(wanted, {});
  if (trunk.weight_files.empty()) fail(wanted.model, " names no weights");
  if (trunk.is_described) check_same_trunk(trunk.config.outline(), description.config.image_outline());

  TowerWeights& towers = model.towers;
  for (const auto& [name, tensor] : trunk.weights) towers.weights[kTrunkPrefix + name] = tensor;
  towers.whole.emplace_back(kTrunkPrefix);
  towers.heads.push_back(kTrunkPrefix + trunk.config.head_prefix());
  towers.files.insert(towers.files.end(), trunk.weight_files.begin(), trunk.weight_files.end());
  PreprocessConfig& pixels = description.preprocess;
  if (request.image_mean.empty() && pixels.mean == PreprocessConfig().mean) pixels.mean = trunk.config.preprocess.mean;
  if (request.image_std.empty() && pixels.std == PreprocessConfig().std) pixels.std = trunk.config.preprocess.std;
  log::info("The image tower starts from ", trunk.weight_files[0].string(), ", with the mean ", join(pixels.mean),
            " and the deviation ", join(pixels.std));
}

}  // namespace

void add_text_model_config(Json& model_cfg, const std::string& cache_dir) {
  const std::string name = name_in(model_cfg, "text_cfg", "hf_model_name");
  if (name.empty() || model_cfg["text_cfg"].contains(kHubConfigKey)) return;
  Json config = fs::is_directory(name) ? Json() : known_towers().at("text").value(name, Json());
  if (config.is_null()) {
    in_context("text_cfg.hf_model_name", [&] {
      config = Repository::named(name, cache_dir).transformers_config();
      check_transformers_config(config);
    });
  }
  model_cfg["text_cfg"][kHubConfigKey] = config;
}

void find_tower_weights(ResolvedModel& model, const ModelRequest& request) {
  const Json model_cfg = model.description.model_cfg;
  if (request.pretrained_image || model_cfg.at("vision_cfg").value("timm_model_pretrained", Json()) == true)
    in_context("--pretrained-image", [&] { add_image_weights(model, request); });
  if (const std::optional<HubTextConfig>& hub = model.description.config.text.hub) {
    const std::string name = name_in(model_cfg, "text_cfg", "hf_model_name");
    in_context("the weights of the text model", [&] { add_text_weights(model.towers, name, *hub, request.cache_dir); });
  }
}

StateDict with_new_parts(const TowerWeights& towers, const ParameterStore& store, int64_t seed) {
  const auto is_under = [](const std::vector<std::string>& prefixes, const std::string& name) {
    return std::ranges::any_of(prefixes, [&](const std::string& prefix) { return name.starts_with(prefix); });
  };
  StateDict state = towers.weights;
  std::erase_if(state, [&](const auto& entry) { return is_under(towers.heads, entry.first); });
  for (const Parameter* parameter : store.all()) {
    const auto given = towers.weights.find(parameter->name());
    if (given != towers.weights.end() && given->second.sizes() == parameter->shape()) state.insert(*given);
  }
  const auto is_new = [&](const Parameter& parameter) {
    const std::string& name = parameter.name();
    return !is_under(towers.whole, name) || (is_under(towers.heads, name) && !state.contains(name));
  };
  store.add_initial(state, is_new, seed);
  for (const auto& buffer : store.buffers()) {
    if (!is_under(towers.whole, buffer.first)) state.insert(buffer);
  }
  return state;
}

}  // namespace diptych
