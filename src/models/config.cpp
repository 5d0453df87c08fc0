#include "models/config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "models/fields.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

// Everything but the heads, which the two towers give in different ways.
TransformerConfig parse_transformer(Fields& fields, int64_t default_width, bool quick_gelu) {
  fields.expect_defaults({{"block_type", "default"},
                          {"qk_norm", false},
                          {"scaled_cosine_attn", false},
                          {"scale_heads", false},
                          {"scale_attn_inner", false},
                          {"scale_attn", false},
                          {"scale_fc", false},
                          {"output_tokens", false},
                          {"act_kwargs", {{"approximate", "none"}}}});
  TransformerConfig config{.width = fields.take_dimension("width", default_width), .quick_gelu = quick_gelu};
  const Json layers = fields.take("layers", Json(12));
  if (layers.is_array()) fail("ResNet image towers are not built yet");
  config.layers = fields.dimension("layers", layers);
  config.mlp_width = fields.take_mlp_width(config.width);
  if (const double scale = fields.take("ls_init_value", double{NAN}); !std::isnan(scale)) config.layer_scale = scale;
  Fields norm(fields.take("norm_kwargs", Json::object()), "norm_kwargs.");
  config.norm_eps = norm.take("eps", config.norm_eps);
  norm.expect_no_more();
  return config;
}

void check_heads(const TransformerConfig& config, const char* tower) {
  if (config.heads < 1 || config.width % config.heads != 0) {
    fail(tower, ": a width of ", config.width, " does not divide into ", config.heads, " heads");
  }
}

VisionConfig parse_vision(Fields fields, bool quick_gelu) {
  fields.expect_defaults({{"timm_model_name", nullptr},
                          {"patch_dropout", 0},
                          {"attentional_pool", false},
                          {"pos_embed_type", "learnable"}});
  fields.ignore({"attn_pooler_queries", "attn_pooler_heads", "timm_model_pretrained", "timm_pool", "timm_proj",
                 "timm_proj_bias", "timm_drop", "timm_drop_path"});
  VisionConfig config{.transformer = parse_transformer(fields, 768, quick_gelu)};
  config.transformer.heads = config.transformer.width / fields.take_dimension("head_width", 64);
  check_heads(config.transformer, "vision_cfg");

  config.image_size = fields.take_size("image_size", {224, 224});
  config.patch_size = fields.take_dimension("patch_size", 16);
  if (config.patch_size > std::min(config.image_size.width, config.image_size.height)) {
    fail("vision_cfg.patch_size is larger than the image");
  }
  config.has_ln_pre = !fields.take("no_ln_pre", false);
  config.norm_after_pool = fields.take("final_ln_after_pool", false);
  const auto pool = fields.take<std::string>("pool_type", "tok");
  if (pool != "tok" && pool != "avg") fail("vision_cfg.pool_type = \"", pool, "\" is not built yet");
  config.average_pool = pool == "avg";
  fields.expect_no_more();
  return config;
}

TextConfig parse_text(Fields fields, bool quick_gelu) {
  fields.expect_defaults({{"hf_model_name", nullptr},
                          {"hf_tokenizer_name", nullptr},
                          {"tokenizer_mode", nullptr},
                          {"tokenizer_kwargs", {{"clean", "lower"}}},
                          {"embed_cls", false},
                          {"no_causal_mask", false},
                          {"pool_type", "argmax"},
                          {"proj_bias", false},
                          {"proj_type", "linear"}});
  fields.ignore({"pad_id", "eos_id", "final_ln_after_pool", "hf_model_pretrained", "hf_proj_type", "hf_pooler_type"});
  TextConfig config{.transformer = parse_transformer(fields, 512, quick_gelu),
                    .context_length = fields.take_dimension("context_length", 77),
                    .vocab_size = fields.take_dimension("vocab_size", Tokenizer::kVocabularySize)};
  config.transformer.heads = fields.take_dimension("heads", 8);
  check_heads(config.transformer, "text_cfg");
  if (config.vocab_size < Tokenizer::kVocabularySize) {
    fail("text_cfg.vocab_size is ", config.vocab_size, ", and CLIP's tokenizer needs ", Tokenizer::kVocabularySize);
  }
  fields.expect_no_more();
  return config;
}

// One number for all channels, or one for each.
std::array<double, 3> take_channels(Fields& fields, const std::string& key, const std::array<double, 3>& fallback) {
  const Json given = fields.take(key, Json(fallback));
  const Json values = given.is_array() ? given : Json::array({given});
  if ((values.size() != 1 && values.size() != 3) || !std::ranges::all_of(values, &Json::is_number)) {
    fail("the image ", key, " must be one number or three, and is ", given.dump());
  }
  return {values.front().get<double>(), values[values.size() / 2].get<double>(), values.back().get<double>()};
}

}  // namespace

ClipConfig parse_clip_config(const Json& model_cfg) {
  Fields fields(model_cfg, "");
  fields.expect_defaults({{"multimodal_cfg", nullptr}});
  const bool quick_gelu = fields.take("quick_gelu", false);
  const ClipConfig config{.embed_dim = fields.take_dimension("embed_dim", nullptr),
                          .vision = parse_vision(Fields(fields.take("vision_cfg"), "vision_cfg."), quick_gelu),
                          .text = parse_text(Fields(fields.take("text_cfg"), "text_cfg."), quick_gelu),
                          .init_logit_scale = fields.take("init_logit_scale", std::log(1 / 0.07))};
  fields.expect_defaults({{"custom_text", false}, {"init_logit_bias", nullptr}, {"nonscalar_logit_scale", false}});
  fields.expect_no_more();
  return config;
}

PreprocessConfig parse_preprocess_config(const Json& preprocess_cfg, Size size) {
  Fields fields(preprocess_cfg, "preprocess_cfg.");
  fields.expect_defaults({{"mode", "RGB"}});
  PreprocessConfig config{.size = size};
  config.mean = take_channels(fields, "mean", config.mean);
  config.std = take_channels(fields, "std", config.std);
  if (std::ranges::min(config.std) <= 0) fail("the image std must be above 0");
  config.interpolation = from_name(kInterpolationNames, fields.take<std::string>("interpolation", "bicubic"));
  config.resize_mode = from_name(kResizeModeNames, fields.take<std::string>("resize_mode", "shortest"));
  config.fill_color = static_cast<uint8_t>(std::clamp(fields.take("fill_color", 0), 0, 255));
  return config;
}

Json preprocess_json(const PreprocessConfig& config) {
  return {{"mean", config.mean},
          {"std", config.std},
          {"interpolation", to_name(kInterpolationNames, config.interpolation)},
          {"resize_mode", to_name(kResizeModeNames, config.resize_mode)},
          {"fill_color", config.fill_color}};
}

}  // namespace diptych
