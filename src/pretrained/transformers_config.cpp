#include "pretrained/transformers_config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/clip/config.h"

namespace diptych {
namespace {

Json transformer_cfg(const Json& tower) {
  const double ratio = mlp_ratio(tower.at("hidden_size").get<double>(), tower.at("intermediate_size").get<double>());
  return {{"width", tower.at("hidden_size")},
          {"layers", tower.at("num_hidden_layers")},
          {"mlp_ratio", ratio},
          {"norm_kwargs", {{"eps", tower.at("layer_norm_eps")}}}};
}

Json text_cfg(const Json& tower) {
  Json config = transformer_cfg(tower);
  config.update({{"heads", tower.at("num_attention_heads")},
                 {"context_length", tower.at("max_position_embeddings")},
                 {"vocab_size", tower.at("vocab_size")}});
  return config;
}

Json timm_config_from_transformers(const Json& config, const Json& preprocessor_config) {
  Json vit{{"hidden_size", 768}, {"intermediate_size", 3072}, {"num_attention_heads", 12}, {"num_hidden_layers", 12},
           {"image_size", 224},  {"patch_size", 16},          {"hidden_act", "gelu"},      {"layer_norm_eps", 1e-12},
           {"qkv_bias", true},   {"num_channels", 3},         {"id2label", Json::object()}};
  check_transformers_config(config);
  if (is_dinov2(config)) vit.update({{"patch_size", 14}, {"layer_norm_eps", 1e-6}});
  vit.update(config);
  Json pixels =
      preprocess_cfg_from_transformers(preprocessor_config.is_object() ? preprocessor_config : Json::object(), config);
  pixels.update({{"crop_mode", pixels["resize_mode"] == "squash" ? "squash" : "center"},
                 {"crop_pct", pixels.value("crop_pct", 1.0)}});

  Json names = Json::array();
  for (size_t i = 0; i < vit["id2label"].size(); ++i) names.push_back(vit["id2label"].at(std::to_string(i)));
  Json timm{{"architecture", "vit_base_patch16_224"},
            {"num_classes", names.size()},
            {"label_names", names},
            {"model_args",
             {{"img_size", vit["image_size"]},
              {"patch_size", vit["patch_size"]},
              {"in_chans", vit["num_channels"]},
              {"embed_dim", vit["hidden_size"]},
              {"depth", vit["num_hidden_layers"]},
              {"num_heads", vit["num_attention_heads"]},
              {"mlp_ratio", transformer_cfg(vit)["mlp_ratio"]},
              {"qkv_bias", vit["qkv_bias"]},
              {"act_layer", vit["hidden_act"]},
              {"norm_eps", vit["layer_norm_eps"]}}},
            {"pretrained_cfg", pixels}};
  if (!is_dinov2(config)) return timm;
  if (config.value("use_swiglu_ffn", false)) fail("use_swiglu_ffn = true is not built yet");
  timm["model_args"].update({{"img_size", pixels.at("side")},
                             {"mlp_ratio", config.value("mlp_ratio", 4.0)},
                             {"init_values", config.value("layerscale_value", 1.0)}});
  return timm;
}

Json model_cfg_from_transformers(const Json& config) {
  if (config.at("model_type") != "clip")
    fail("this is a ", config.at("model_type").dump(), " model, not a CLIPModel, a SiglipModel or a Siglip2Model");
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
  return {{"embed_dim", config.value("projection_dim", 512)},
          {"quick_gelu", activation == "quick_gelu"},
          {"vision_cfg", vision_cfg},
          {"text_cfg", text_cfg(text)}};
}

Json model_cfg_from_siglip(const Json& config) {
  const Json defaults{{"hidden_size", 768},        {"intermediate_size", 3072},
                      {"num_attention_heads", 12}, {"hidden_act", "gelu_pytorch_tanh"},
                      {"layer_norm_eps", 1e-6},    {"max_position_embeddings", 64},
                      {"vocab_size", 32000},       {"image_size", 224},
                      {"patch_size", 16}};
  const Json text = tower_settings(config, "text_config", defaults);
  const Json vision = tower_settings(config, "vision_config", defaults);
  constexpr Names<bool, 2> kIsTanh{{{"gelu", false}, {"gelu_pytorch_tanh", true}}};
  const auto is_tanh = [&](const Json& tower) {
    return in_context("hidden_act", [&] { return from_name(kIsTanh, tower.at("hidden_act").get<std::string>()); });
  };
  Json own_text = text_cfg(text);
  own_text.update({{"act_kwargs", {{"approximate", is_tanh(text) ? "tanh" : "none"}}},
                   {"hf_tokenizer_name", kOwnTokenizer},
                   {"no_causal_mask", true},
                   {"pool_type", "last"},
                   {"proj_bias", true}});
  const Json arguments{{"patch_size", vision.at("patch_size")},
                       {"embed_dim", vision.at("hidden_size")},
                       {"depth", vision.at("num_hidden_layers")},
                       {"num_heads", vision.at("num_attention_heads")},
                       {"mlp_ratio", transformer_cfg(vision).at("mlp_ratio")},
                       {"act_layer", is_tanh(vision) ? "gelu_tanh" : "gelu"},
                       {"norm_eps", vision.at("layer_norm_eps")}};
  Json model{{"embed_dim", vision.at("hidden_size")},
             {"init_logit_bias", kSigmoidBias},
             {"custom_text", true},
             {"vision_cfg",
              {{"image_size", vision.at("image_size")},
               {"timm_model_name", "vit_base_patch16_siglip_224"},
               {"timm_model_args", arguments},
               {"timm_pool", "map"},
               {"timm_proj", "none"}}},
             {"text_cfg", own_text}};
  if (config.at("model_type") == "siglip") return model;
  Json& tower = model["vision_cfg"];
  tower.update(
      {{"timm_model_name", "naflexvit_base_patch16_siglip"}, {"image_size", naflex_size(Json::object(), config)}});
  tower["timm_model_args"].update({{"pos_embed_grid_size", std::lround(std::sqrt(vision.value("num_patches", 256)))},
                                   {"pos_embed_interp_mode", "bilinear"}});
  return model;
}

}  // namespace

Json tower_settings(const Json& config, const std::string& key, const Json& defaults) {
  Json settings{{"num_hidden_layers", 12}, {"hidden_act", "quick_gelu"}, {"layer_norm_eps", 1e-5}};
  settings.update(defaults);
  const Json old = config.value(key + "_dict", Json());
  if (const Json given = old.is_object() ? old : config.value(key, Json()); given.is_object()) settings.update(given);
  return settings;
}

void check_transformers_config(const Json& config) {
  for (const char* key : {"quantization_config", "transformers_weights"}) {
    if (!config.value(key, Json()).empty()) fail(key, " is not supported");
  }
  const Json classes = config.value("auto_map", Json());
  for (const auto& entry : classes.items()) {
    if (entry.key().starts_with("AutoModel")) fail("auto_map names code of the model's own, which is never run");
  }
  const Json problem = config.value("problem_type", Json());
  if (!problem.is_null() && problem != "single_label_classification")
    fail("problem_type = ", problem.dump(), " is not supported");
}

std::pair<Json, Json> open_clip_config_from_transformers(const Json& config) {
  check_transformers_config(config);
  if (config.at("model_type") != "siglip" && config.at("model_type") != "siglip2")
    return {model_cfg_from_transformers(config), Json::object()};
  return {model_cfg_from_siglip(config), preprocess_cfg_from_transformers(Json::object(), config)};
}

bool describes_classifier(const Json& config) {
  return config.contains("architecture") || (config.contains("model_type") && config["model_type"] == "vit") ||
         is_dinov2(config);
}

bool is_dinov2(const Json& config) { return config.contains("model_type") && config["model_type"] == "dinov2"; }

ClassifierConfig parse_classifier_config(const Json& config, const Json& preprocessor_config) {
  return parse_timm_config(config.contains("model_type") ? timm_config_from_transformers(config, preprocessor_config)
                                                         : config);
}

}  // namespace diptych
