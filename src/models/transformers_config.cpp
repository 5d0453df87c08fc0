#include "models/transformers_config.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace diptych {
namespace {

// A saved config leaves out what equals the defaults; old ones keep part of it under `<key>_dict`.
Json tower_settings(const Json& config, const std::string& key, Json settings) {
  settings.update({{"num_hidden_layers", 12}, {"hidden_act", "quick_gelu"}, {"layer_norm_eps", 1e-5}});
  for (const Json& given : {config.value(key, Json()), config.value(key + "_dict", Json())}) {
    if (given.is_object()) settings.update(given);
  }
  return settings;
}

Json transformer_cfg(const Json& tower) {
  const auto width = tower.at("hidden_size").get<double>();
  const auto hidden = tower.at("intermediate_size").get<double>();
  // open_clip truncates width * ratio, so a ratio that rounds down would lose a unit.
  const double ratio = hidden / width * width >= hidden ? hidden / width : (hidden + 0.5) / width;
  return {{"width", tower.at("hidden_size")},
          {"layers", tower.at("num_hidden_layers")},
          {"mlp_ratio", ratio},
          {"norm_kwargs", {{"eps", tower.at("layer_norm_eps")}}}};
}

}  // namespace

Json model_cfg_from_transformers(const Json& config) {
  if (config.at("model_type") != "clip") fail("this is a ", config.at("model_type").dump(), " model, not a CLIPModel");
  const Json text = tower_settings(config, "text_config",
                                   {{"hidden_size", 512},
                                    {"intermediate_size", 2048},
                                    {"num_attention_heads", 8},
                                    {"max_position_embeddings", 77},
                                    {"vocab_size", 49408}});
  const Json vision = tower_settings(config, "vision_config",
                                     {{"hidden_size", 768},
                                      {"intermediate_size", 3072},
                                      {"num_attention_heads", 12},
                                      {"image_size", 224},
                                      {"patch_size", 32}});
  const Json& activation = text.at("hidden_act");
  if (activation != vision.at("hidden_act") || (activation != "gelu" && activation != "quick_gelu")) {
    fail("the activations ", vision.at("hidden_act").dump(), " and ", activation.dump(), " are not supported together");
  }

  Json vision_cfg = transformer_cfg(vision);
  const int64_t heads = std::max<int64_t>(1, vision.at("num_attention_heads").get<int64_t>());
  vision_cfg.update({{"head_width", vision.at("hidden_size").get<int64_t>() / heads},
                     {"image_size", vision.at("image_size")},
                     {"patch_size", vision.at("patch_size")}});
  Json text_cfg = transformer_cfg(text);
  text_cfg.update({{"heads", text.at("num_attention_heads")},
                   {"context_length", text.at("max_position_embeddings")},
                   {"vocab_size", text.at("vocab_size")}});
  return {{"embed_dim", config.value("projection_dim", 512)},
          {"quick_gelu", activation == "quick_gelu"},
          {"vision_cfg", vision_cfg},
          {"text_cfg", text_cfg}};
}

Json preprocess_cfg_from_transformers(const Json& preprocessor_config) {
  constexpr int kPillowBilinear = 2;
  const Json size = preprocessor_config.value("size", Json());
  Json config{{"interpolation", preprocessor_config.value("resample", 3) == kPillowBilinear ? "bilinear" : "bicubic"},
              {"resize_mode", size.contains("height") ? "squash" : "shortest"}};
  for (const std::string key : {"mean", "std"}) {
    if (preprocessor_config.contains("image_" + key)) config[key] = preprocessor_config.at("image_" + key);
  }
  return config;
}

}  // namespace diptych
