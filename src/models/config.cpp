#include "models/config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "models/fields.h"
#include "models/siglip_names.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr Names<bool, 2> kIsTanh{{{"none", false}, {"tanh", true}}};
constexpr Names<bool, 2> kIsAverage{{{"tok", false}, {"avg", true}}};
constexpr Names<bool, 2> kProjects{{{"linear", true}, {"none", false}}};
constexpr Names<TextPool, 2> kTextPoolNames{{{"argmax", TextPool::kHighestId}, {"last", TextPool::kLast}}};
constexpr Names<int, 3> kCleaningLevels{{{"whitespace", 0}, {"lower", 1}, {"canonicalize", 2}}};

// Everything but the heads, which the towers give in different ways.
TransformerConfig parse_transformer(Fields& fields, int64_t default_width, bool quick_gelu) {
  fields.expect_defaults({{"block_type", "default"},
                          {"qk_norm", false},
                          {"scaled_cosine_attn", false},
                          {"scale_heads", false},
                          {"scale_attn_inner", false},
                          {"scale_attn", false},
                          {"scale_fc", false}});
  TransformerConfig config{.width = fields.take_dimension("width", default_width),
                           .layers = fields.take_dimension("layers", 12)};
  config.mlp_width = fields.take_mlp_width(config.width);
  if (const double scale = fields.take("ls_init_value", double{NAN}); !std::isnan(scale)) config.layer_scale = scale;
  Fields norm = fields.take_object("norm_kwargs");
  config.norm_eps = norm.take("eps", config.norm_eps);
  norm.expect_no_more();
  Fields activation = fields.take_object("act_kwargs");
  const bool is_tanh = activation.take_choice("approximate", kIsTanh, false);
  activation.expect_no_more();
  if (is_tanh && quick_gelu) fail("QuickGELU cannot go with act_kwargs.approximate = \"tanh\"");
  config.gelu = quick_gelu ? Gelu::kQuick : is_tanh ? Gelu::kTanh : Gelu::kExact;
  return config;
}

void check_heads(int64_t width, int64_t heads, const char* tower) {
  if (heads < 1 || width % heads != 0) fail(tower, ": a width of ", width, " does not divide into ", heads, " heads");
}

void check_vision(const VisionConfig& config) {
  check_heads(config.transformer.width, config.transformer.heads, "vision_cfg");
  if (config.patches() == 0) fail("vision_cfg.patch_size is larger than the image");
}

VitTowerConfig parse_vit(Fields& fields, int64_t embed_dim, bool quick_gelu) {
  fields.expect_defaults({{"pos_embed_type", "learnable"}});
  VitTowerConfig config{{.transformer = parse_transformer(fields, 768, quick_gelu)}};
  config.transformer.heads = config.transformer.width / fields.take_dimension("head_width", 64);
  config.image_size = fields.take_size("image_size", {224, 224});
  config.patch_size = fields.take_dimension("patch_size", 16);
  check_vision(config);
  config.has_ln_pre = !fields.take("no_ln_pre", false);
  config.norm_after_pool = fields.take("final_ln_after_pool", false);
  config.average_pool = fields.take_choice("pool_type", kIsAverage, false);
  if (fields.take("attentional_pool", false)) {
    config.pooler_queries = fields.take_dimension("attn_pooler_queries", 256);
    config.pooler_heads = fields.take_dimension("attn_pooler_heads", 8);
    check_heads(embed_dim, config.pooler_heads, "vision_cfg.attn_pooler_heads");
    if (config.pooler_queries < 2) fail("vision_cfg.attn_pooler_queries must be 2 or more");
  }
  return config;
}

// `timm_model_args` is diptych's own key, for a SiglipModel that is none of timm's.
SiglipTowerConfig parse_siglip(Fields& fields, const std::string& name, int64_t embed_dim) {
  std::optional<SiglipTowerConfig> named = named_siglip(name);
  if (!named) fail("vision_cfg.timm_model_name = \"", name, "\" is not built yet: of timm's towers, only SigLIP's are");
  SiglipTowerConfig& config = *named;
  if (fields.take("timm_pool") != "map" || fields.take("timm_proj") != "none")
    fail("a SigLIP tower needs vision_cfg.timm_pool = \"map\" and timm_proj = \"none\"");
  fields.expect_defaults({{"timm_model_pretrained", false}, {"timm_drop_path", 0}});
  config.image_size = fields.take_size("image_size", {224, 224});

  Fields arguments = fields.take_object("timm_model_args");
  TransformerConfig& transformer = config.transformer;
  const double ratio = mlp_ratio(static_cast<double>(transformer.width), static_cast<double>(transformer.mlp_width));
  config.patch_size = arguments.take_dimension("patch_size", config.patch_size);
  transformer.width = arguments.take_dimension("embed_dim", transformer.width);
  transformer.layers = arguments.take_dimension("depth", transformer.layers);
  transformer.heads = arguments.take_dimension("num_heads", transformer.heads);
  transformer.mlp_width = arguments.take_mlp_width(transformer.width, ratio);
  transformer.gelu = arguments.take_choice("act_layer", kGeluNames, transformer.gelu);
  transformer.norm_eps = arguments.take("norm_eps", transformer.norm_eps);
  arguments.expect_no_more();
  check_vision(config);
  if (transformer.width != embed_dim) fail("embed_dim must be the width of the image tower, ", transformer.width);
  return config;
}

ResNetTowerConfig parse_resnet(Fields& fields) {
  const Json layers = fields.take("layers");
  ResNetTowerConfig config{
      .trunk = {.bottleneck = true, .width = fields.take_dimension("width", 768), .modified = true},
      .image_size = fields.take_size("image_size", {224, 224})};
  if (layers.size() != config.trunk.layers.size()) fail("vision_cfg.layers must be one number, or four for a ResNet");
  for (size_t i = 0; i < layers.size(); ++i) config.trunk.layers.at(i) = fields.dimension("layers", layers[i]);
  config.heads = config.width() / fields.take_dimension("head_width", 64);
  check_heads(config.width(), config.heads, "vision_cfg");
  if (config.trunk.width < 2) fail("a ResNet's vision_cfg.width must be 2 or more");
  if (std::min(config.grid().width, config.grid().height) == 0) fail("a ResNet needs images of 32 pixels or more");
  fields.ignore({"patch_size"});
  return config;
}

void parse_vision(const Json& vision_cfg, bool quick_gelu, ClipConfig& config) {
  Fields fields(vision_cfg, "vision_cfg.");
  if (const auto name = fields.take<std::string>("timm_model_name", ""); !name.empty()) {
    config.image = parse_siglip(fields, name, config.embed_dim);
  } else if (vision_cfg.value("layers", Json()).is_array()) {
    config.image = parse_resnet(fields);
  } else {
    config.image = parse_vit(fields, config.embed_dim, quick_gelu);
  }
  config.patch_dropout = fields.take("patch_dropout", 0.0);
  if (config.patch_dropout < 0 || config.patch_dropout >= 1) fail("vision_cfg.patch_dropout must be from 0 to below 1");
  if (config.patch_dropout > 0 && config.has_batch_norm()) fail("a ResNet has no patches to drop");
  fields.ignore({"output_tokens", "attn_pooler_queries", "attn_pooler_heads", "timm_model_pretrained", "timm_pool",
                 "timm_proj", "timm_proj_bias", "timm_drop", "timm_drop_path"});
  fields.expect_no_more();
}

void parse_tokenizer(Fields& fields, ClipConfig& config) {
  fields.expect_defaults({{"tokenizer_mode", nullptr}});
  config.tokenizer = fields.take<std::string>("hf_tokenizer_name", "");
  Fields arguments = fields.take_object("tokenizer_kwargs");
  if (config.text.vocab_size < 2) fail("text_cfg.vocab_size must be 2 or more");
  if (config.tokenizer.empty()) {
    arguments.expect_defaults({{"clean", "lower"}});
    if (config.text.vocab_size < Tokenizer::kVocabularySize) {
      fail("text_cfg.vocab_size is ", config.text.vocab_size, ", and CLIP's tokenizer needs ",
           Tokenizer::kVocabularySize);
    }
  }
  const int level = arguments.take_choice("clean", kCleaningLevels, 0);
  config.cleaning = {.lower = level > 0, .split_at_underscores = level > 1, .drop_punctuation = level > 1};
  arguments.expect_no_more();
}

void parse_text(Fields fields, bool quick_gelu, ClipConfig& config) {
  fields.expect_defaults({{"hf_model_name", nullptr}});
  TextConfig& text = config.text;
  text = {.transformer = parse_transformer(fields, 512, quick_gelu),
          .context_length = fields.take_dimension("context_length", 77),
          .vocab_size = fields.take_dimension("vocab_size", Tokenizer::kVocabularySize),
          .causal = !fields.take("no_causal_mask", false),
          .pool = fields.take_choice("pool_type", kTextPoolNames, TextPool::kHighestId)};
  text.transformer.heads = fields.take_dimension("heads", 8);
  check_heads(text.transformer.width, text.transformer.heads, "text_cfg");
  parse_tokenizer(fields, config);
  if (fields.take("embed_cls", false)) {
    fields.expect_defaults({{"pad_id", 0}});
    if (!config.custom_text || !config.tokenizer.empty())
      fail("text_cfg.embed_cls needs custom_text and CLIP's tokenizer");
    text.pool = TextPool::kClassToken;
  }
  if (!text.causal && text.pool != TextPool::kLast)
    fail("text_cfg.no_causal_mask is built only for pool_type = \"last\"");
  if (fields.take("proj_bias", false)) text.projection = TextProjection::kWithBias;
  if (!fields.take_choice("proj_type", kProjects, true)) text.projection = TextProjection::kNone;
  if (text.projection == TextProjection::kNone && text.transformer.width != config.embed_dim)
    fail("with no projection, text_cfg.width must be embed_dim");
  fields.ignore({"output_tokens", "pad_id", "eos_id", "final_ln_after_pool", "hf_model_pretrained", "hf_proj_type",
                 "hf_pooler_type"});
  fields.expect_no_more();
}

TransformerConfig parse_decoder(Fields fields, bool quick_gelu, const ClipConfig& config) {
  fields.expect_defaults(
      {{"mlp_ratio", 4}, {"norm_kwargs", nullptr}, {"act_kwargs", nullptr}});  // open_clip ignores them.
  TransformerConfig decoder = parse_transformer(fields, 512, quick_gelu);
  decoder.heads = fields.take_dimension("heads", 8);
  check_heads(decoder.width, decoder.heads, "multimodal_cfg");
  fields.ignore({"context_length", "vocab_size", "dim_head", "n_queries", "attn_pooler_heads"});
  fields.expect_no_more();

  const auto* vit = std::get_if<VitTowerConfig>(&config.image);
  if (vit == nullptr || config.text.pool != TextPool::kClassToken)
    fail("multimodal_cfg needs open_clip's ViT and text_cfg.embed_cls");
  const int64_t image_width = vit->pooler_queries > 0 ? config.embed_dim : vit->transformer.width;
  if (decoder.width != image_width || decoder.width != config.text.transformer.width) {
    fail("multimodal_cfg.width is ", decoder.width, ", and must be that of the image's tokens (", image_width,
         ") and of the text's (", config.text.transformer.width, ")");
  }
  return decoder;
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
  const bool quick_gelu = fields.take("quick_gelu", false);
  ClipConfig config{.embed_dim = fields.take_dimension("embed_dim", nullptr),
                    .custom_text = fields.take("custom_text", false),
                    .init_logit_scale = fields.take("init_logit_scale", std::log(1 / 0.07))};
  if (const double bias = fields.take("init_logit_bias", double{NAN}); !std::isnan(bias)) config.init_logit_bias = bias;
  parse_vision(fields.take("vision_cfg"), quick_gelu, config);
  parse_text(Fields(fields.take("text_cfg"), "text_cfg."), quick_gelu, config);
  if (const Json decoder = fields.take("multimodal_cfg"); !decoder.is_null())
    config.decoder = parse_decoder(Fields(decoder, "multimodal_cfg."), quick_gelu, config);
  fields.expect_defaults({{"nonscalar_logit_scale", false}});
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
  config.crop_rounds_down = fields.take(kCropRoundsDown, false);
  return config;
}

Json preprocess_json(const PreprocessConfig& config) {
  Json json{{"mean", config.mean},
            {"std", config.std},
            {"interpolation", to_name(kInterpolationNames, config.interpolation)},
            {"resize_mode", to_name(kResizeModeNames, config.resize_mode)},
            {"fill_color", config.fill_color}};
  if (config.crop_rounds_down) json[kCropRoundsDown] = true;
  return json;
}

}  // namespace diptych
