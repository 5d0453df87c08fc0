#include "models/transformers_config.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/config.h"

namespace diptych {
namespace {

// A saved config leaves out what equals the defaults; old ones keep part of it under `<key>_dict`.
Json tower_settings(const Json& config, const std::string& key, const Json& defaults) {
  Json settings{{"num_hidden_layers", 12}, {"hidden_act", "quick_gelu"}, {"layer_norm_eps", 1e-5}};
  settings.update(defaults);
  for (const Json& given : {config.value(key, Json()), config.value(key + "_dict", Json())}) {
    if (given.is_object()) settings.update(given);
  }
  return settings;
}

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

// From 224, {"shortest_edge": 224} or {"height": 224, "width": 224}.
std::pair<Json, Json> height_and_width(const Json& size) {
  if (!size.is_object()) return {size, size};
  const Json edge = size.value("shortest_edge", Json());
  return {size.value("height", edge), size.value("width", edge)};
}

// timm's `crop_pct`, for a processor that resizes to more than its square crop. That then resizes to just the crop.
double take_crop_fraction(Json& processor) {
  if (processor["do_center_crop"] != true || !processor["crop_size"].is_object()) return 1;
  const auto [height, width] = height_and_width(processor["size"]);
  const auto [crop_height, crop_width] = height_and_width(processor["crop_size"]);
  if (!height.is_number() || height != width || crop_height != crop_width || height <= crop_height) return 1;
  for (Json& side : processor["size"]) side = crop_height;
  return crop_height.get<double>() / (height.get<double>() + 0.5);  // The size is rounded down from this again.
}

}  // namespace

Json model_cfg_from_transformers(const Json& config) {
  if (config.at("model_type") != "clip")
    fail("this is a ", config.at("model_type").dump(), " model, not a CLIPModel or a SiglipModel");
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
  return {{"embed_dim", vision.at("hidden_size")},
          {"init_logit_bias", kSigmoidBias},
          {"custom_text", true},
          {"vision_cfg",
           {{"image_size", vision.at("image_size")},
            {"timm_model_name", "vit_base_patch16_siglip_224"},
            {"timm_model_args", arguments},
            {"timm_pool", "map"},
            {"timm_proj", "none"}}},
          {"text_cfg", own_text}};
}

Json siglip_processor_defaults() {
  return {
      {"size", {{"height", 224}, {"width", 224}}}, {"do_center_crop", false}, {"image_mean", 0.5}, {"image_std", 0.5}};
}

Json timm_config_from_transformers(const Json& config, const Json& preprocessor_config) {
  Json vit{{"hidden_size", 768}, {"intermediate_size", 3072}, {"num_attention_heads", 12}, {"num_hidden_layers", 12},
           {"image_size", 224},  {"patch_size", 16},          {"hidden_act", "gelu"},      {"layer_norm_eps", 1e-12},
           {"qkv_bias", true},   {"num_channels", 3},         {"id2label", Json::object()}};
  vit.update(config);
  Json processor{
      {"size", vit["image_size"]}, {"resample", 2}, {"do_center_crop", false}, {"image_mean", 0.5}, {"image_std", 0.5}};
  if (preprocessor_config.is_object()) processor.update(preprocessor_config);
  if (processor["size"].is_number()) processor["size"] = {{"height", processor["size"]}, {"width", processor["size"]}};
  const double crop_fraction = take_crop_fraction(processor);
  Json pixels = preprocess_cfg_from_transformers(processor);
  pixels.update({{"crop_mode", pixels["resize_mode"] == "squash" ? "squash" : "center"}, {"crop_pct", crop_fraction}});

  Json names = Json::array();
  for (size_t i = 0; i < vit["id2label"].size(); ++i) names.push_back(vit["id2label"].at(std::to_string(i)));
  return {{"architecture", "vit_base_patch16_224"},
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
}

Json preprocess_cfg_from_transformers(const Json& preprocessor_config) {
  constexpr int kPillowBilinear = 2;
  constexpr int kPillowBicubic = 3;
  const auto setting = [&](const char* key, const Json& fallback) {
    const Json value = preprocessor_config.value(key, Json());
    return value.is_null() ? fallback : value;
  };
  const auto require = [&](bool holds, const char* key) {
    if (!holds) fail(key, " = ", setting(key, nullptr).dump(), " is not supported");
  };
  const Json resample = setting("resample", kPillowBicubic);
  require(resample == kPillowBilinear || resample == kPillowBicubic, "resample");
  require(setting("do_resize", true) == true, "do_resize");
  require(setting("do_rescale", true) == true, "do_rescale");

  // The resize must arrive at the size of the crop.
  const Json size = setting("size", 224);
  const bool squash = size.contains("height");
  const bool crops = setting("do_center_crop", true) == true;
  require(crops || squash, "do_center_crop");
  require(!crops || height_and_width(size) == height_and_width(setting("crop_size", 224)), "size");

  const bool normalizes = setting("do_normalize", true) == true;
  return {{"interpolation", resample == kPillowBilinear ? "bilinear" : "bicubic"},
          {"resize_mode", squash ? "squash" : "shortest"},
          {"mean", normalizes ? setting("image_mean", nullptr) : Json(0)},
          {"std", normalizes ? setting("image_std", nullptr) : Json(1)}};
}

}  // namespace diptych
