#include "models/clip/config.h"

#include <cmath>

#include "models/families.h"
#include "models/text/hub_config.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr Names<bool, 2> kProjects{{{"linear", true}, {"none", false}}};
constexpr Names<TextPool, 3> kTextPoolNames{
    {{"eos", TextPool::kEndToken}, {"argmax", TextPool::kHighestId}, {"last", TextPool::kLast}}};
constexpr Names<int, 3> kCleaningLevels{{{"whitespace", 0}, {"lower", 1}, {"canonicalize", 2}}};

void parse_vision(Fields fields, bool quick_gelu, ClipConfig& config) {
  if (fields.has("timm_model_name")) config.image_drops.path = fields.take("timm_drop_path", 0.0);
  if (config.image_drops.path < 0 || config.image_drops.path >= 1)
    fail("vision_cfg.timm_drop_path must be from 0 to below 1");
  config.image = image_tower(fields, {config.embed_dim, quick_gelu});
  config.image_size = fields.take_size("image_size", {224, 224});
  in_context("vision_cfg", [&] { check_image_size(*config.image, config.image_size); });
  config.patch_dropout = fields.take("patch_dropout", 0.0);
  if (config.patch_dropout < 0 || config.patch_dropout >= 1) fail("vision_cfg.patch_dropout must be from 0 to below 1");
  if (config.patch_dropout > 0 && !config.image_outline().transformer)
    fail("a convolutional network has no patches to drop");
  if (config.patch_dropout > 0 && config.image_outline().keeps_shapes)
    fail("dropping patches is not built yet for NaFlex");
  fields.expect_no_more();
}

void parse_tokenizer(Fields& fields, ClipConfig& config) {
  fields.expect_defaults({{"tokenizer_mode", nullptr}});
  config.tokenizer = fields.take<std::string>("hf_tokenizer_name", "");
  Fields arguments = fields.take_object("tokenizer_kwargs");
  if (config.text.vocab_size < 2) fail("text_cfg.vocab_size must be 2 or more");
  if (config.tokenizer.empty()) {
    if (config.text.hub) fail("text_cfg.hf_model_name needs an hf_tokenizer_name, which is usually the same name");
    if (arguments.has("src_lang") || arguments.has("language"))
      fail("only NLLB's tokenizer is told a language. Leave --language out.");
    arguments.expect_defaults({{"clean", "lower"}});
    if (config.text.vocab_size < Tokenizer::kVocabularySize) {
      fail("text_cfg.vocab_size is ", config.text.vocab_size, ", and CLIP's tokenizer needs ",
           Tokenizer::kVocabularySize);
    }
  }
  const int level = arguments.take_choice("clean", kCleaningLevels, 0);
  config.tokenizer_options = {{.lower = level > 0, .split_at_underscores = level > 1, .drop_punctuation = level > 1}};
  if (!config.tokenizer.empty()) {
    config.tokenizer_options.strips_separator = arguments.take("strip_sep_token", false);
    config.tokenizer_options.language = arguments.take("src_lang", arguments.take<std::string>("language", ""));
  }
  arguments.expect_no_more();
}

void parse_own_text(Fields& fields, bool quick_gelu, ClipConfig& config) {
  fields.ignore({"hf_model_name"});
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
  if (!text.causal && text.pool == TextPool::kClassToken)
    fail("text_cfg.no_causal_mask is not built yet with embed_cls");
  if (text.pool == TextPool::kEndToken) text.end_id = fields.take("eos_id", 2);
  if (fields.take("proj_bias", false)) text.projection = TextProjection::kWithBias;
  if (!fields.take_choice("proj_type", kProjects, true)) text.projection = TextProjection::kNone;
  if (text.projection == TextProjection::kNone && text.transformer.width != config.embed_dim)
    fail("with no projection, text_cfg.width must be embed_dim");
  fields.ignore({"output_tokens", "pad_id", "eos_id", "final_ln_after_pool", "hf_model_pretrained", "hf_proj_type",
                 "hf_pooler_type"});
}

void parse_text(const Json& text_cfg, bool quick_gelu, ClipConfig& config) {
  Fields fields(text_cfg, "text_cfg.");
  if (text_cfg.value("hf_model_name", Json()).is_null()) {
    parse_own_text(fields, quick_gelu, config);
  } else {
    config.custom_text = true;
    config.text = parse_hub_text(fields, config.embed_dim, config.text_drops);
    parse_tokenizer(fields, config);
  }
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

  const int64_t image_width = config.image_outline().token_width;
  if (image_width == 0 || (config.text.pool != TextPool::kClassToken && !config.text.hub))
    fail("multimodal_cfg needs open_clip's ViT and text_cfg.embed_cls");
  if (decoder.width != image_width || decoder.width != config.text.transformer.width) {
    fail("multimodal_cfg.width is ", decoder.width, ", and must be that of the image's tokens (", image_width,
         ") and of the text's (", config.text.transformer.width, ")");
  }
  return decoder;
}

}  // namespace

ClipConfig parse_clip_config(const Json& model_cfg) {
  Fields fields(model_cfg, "");
  const bool quick_gelu = fields.take("quick_gelu", false);
  ClipConfig config{.embed_dim = fields.take_dimension("embed_dim", nullptr),
                    .custom_text = fields.take("custom_text", false),
                    .init_logit_scale = fields.take("init_logit_scale", std::log(1 / 0.07))};
  if (const double bias = fields.take("init_logit_bias", double{NAN}); !std::isnan(bias)) config.init_logit_bias = bias;
  parse_vision(Fields(fields.take("vision_cfg"), "vision_cfg."), quick_gelu, config);
  const Json text_cfg = fields.take("text_cfg");
  parse_text(text_cfg, quick_gelu, config);
  if (const Json decoder = fields.take("multimodal_cfg"); !decoder.is_null()) {
    config.decoder = parse_decoder(Fields(decoder, "multimodal_cfg."), quick_gelu, config);
    config.decoder_outputs = Fields(text_cfg, "text_cfg.").take_dimension("vocab_size", Tokenizer::kVocabularySize);
  }
  fields.expect_defaults({{"nonscalar_logit_scale", false}});
  fields.expect_no_more();
  return config;
}

}  // namespace diptych
