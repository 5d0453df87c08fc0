#include "models/config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr int64_t kMaxDimension = 1 << 20;

// Hands out the entries of a JSON object, and knows which were never asked for.
class Fields {
 public:
  Fields(Json object, std::string prefix) : rest_(std::move(object)), prefix_(std::move(prefix)) {
    if (!rest_.is_object())
      fail(prefix_.empty() ? "the config" : prefix_.substr(0, prefix_.size() - 1), " must be an object");
  }

  // Null if absent.
  Json take(const std::string& key) {
    Json value = rest_.value(key, Json());
    rest_.erase(key);
    return value;
  }

  template <class T>
  T take(const std::string& key, const T& fallback) {
    const Json value = take(key);
    try {
      return value.is_null() ? fallback : value.get<T>();
    } catch (const Json::exception&) {
      fail(prefix_, key, " cannot be ", value.dump());
    }
  }

  int64_t dimension(const std::string& key, const Json& value) const {
    if (!value.is_number_integer() || value < 1 || value > kMaxDimension) {
      fail(prefix_, key, " must be a whole number from 1 to ", kMaxDimension, ", and is ", value.dump());
    }
    return value.get<int64_t>();
  }
  int64_t take_dimension(const std::string& key, const Json& fallback) { return dimension(key, take(key, fallback)); }

  // Keys that open_clip has and diptych does not: they may only have the values in `defaults`.
  void expect_defaults(const Json& defaults) {
    for (const auto& entry : defaults.items()) {
      const Json value = take(entry.key());
      if (!value.empty() && value != entry.value())
        fail(prefix_, entry.key(), " = ", value.dump(), " is not built yet");
    }
  }

  // Keys that mean nothing as long as those have their defaults.
  void ignore(std::initializer_list<const char*> keys) {
    for (const char* key : keys) rest_.erase(key);
  }

  void expect_no_more() const {
    if (!rest_.empty()) fail("unknown key ", prefix_, rest_.begin().key());
  }

 private:
  Json rest_;
  std::string prefix_;
};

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
  const double mlp_width = static_cast<double>(config.width) * fields.take("mlp_ratio", 4.0);
  config.mlp_width = fields.dimension("mlp_ratio * width", static_cast<int64_t>(std::clamp(mlp_width, 0.0, 1e9)));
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

  const Json size = fields.take("image_size", Json(224));
  const bool pair = size.is_array() && size.size() == 2;  // Height, width.
  config.image_size = {.width = static_cast<int>(fields.dimension("image_size", pair ? size[1] : size)),
                       .height = static_cast<int>(fields.dimension("image_size", pair ? size[0] : size))};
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
