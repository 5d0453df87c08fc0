#include <nlohmann/json.hpp>

#include "models/naflex/naflex.h"
#include "models/vit/config.h"
#include "models/vit/weight_names.h"
#include "text/clip_tokenizer_files.h"
#include "text/sentence_pieces.h"
#include "text/tokenizer.h"

namespace diptych {
namespace {

constexpr Names<Gelu, 3> kActivations{
    {{"gelu", Gelu::kExact}, {"quick_gelu", Gelu::kQuick}, {"gelu_pytorch_tanh", Gelu::kTanh}}};

// Each is a thing that the model may have, and the words for it.
void refuse_any(const char* kind, std::initializer_list<std::pair<bool, const char*>> features) {
  for (const auto& [is_there, words] : features) {
    if (is_there) fail_usage("the model has ", words, ", which Transformers' ", kind, " cannot have");
  }
}

std::string as_file(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

Json tower_config(const TransformerConfig& tower) {
  return {{"hidden_size", tower.width},
          {"intermediate_size", tower.mlp_width},
          {"num_attention_heads", tower.heads},
          {"num_hidden_layers", tower.layers},
          {"hidden_act", to_name(kActivations, tower.gelu)},
          {"layer_norm_eps", tower.norm_eps}};
}

Json vision_config(const VitConfig& vision, Size size, const char* kind) {
  refuse_any(kind, {{vision.pool == VitPool::kAverage, "average pooling"},
                    {vision.transformer.layer_scale.has_value(), "LayerScale"},
                    {size.width != size.height, "images that are not square"}});
  Json config = tower_config(vision.transformer);
  config.update({{"image_size", size.width}, {"patch_size", vision.patch_size}});
  return config;
}

// CLIP's processor is the one that can crop, so it serves for a ViT too.
Json processor_config(const PreprocessConfig& pixels) {
  refuse_any("image processor", {{pixels.resize_mode == ResizeMode::kLongest, "the resize mode longest"}});
  const int side = pixels.size.width;
  const auto resized = static_cast<int>(side / pixels.crop_fraction);
  const bool squashes = pixels.resize_mode == ResizeMode::kSquash;
  return {{"image_processor_type", "CLIPImageProcessor"},
          {"do_convert_rgb", true},
          {"do_resize", true},
          {"size", squashes ? Json{{"height", resized}, {"width", resized}} : Json{{"shortest_edge", resized}}},
          {"resample", pixels.interpolation == Interpolation::kBilinear ? 2 : 3},
          {"do_center_crop", true},
          {"crop_size", {{"height", side}, {"width", side}}},
          {"do_normalize", true},
          {"image_mean", pixels.mean},
          {"image_std", pixels.std},
          {kCropRoundsDown, pixels.crop_rounds_down}};
}

Architecture::Pointer trunk_of(const ClipConfig& config) {
  StateDict none;
  return config.image->as_trunk(none);
}

// The vision config, and the image processor's.
std::pair<Json, Json> naflex_configs(const NaFlexConfig& naflex, const PreprocessConfig& pixels) {
  refuse_any("Siglip2Model",
             {{naflex.interpolation != Interpolation::kBilinear, "positions that are resized bicubically"},
              {naflex.table.width != naflex.table.height, "a table of positions that is not square"}});
  Json vision = tower_config(naflex.transformer),
       processor = processor_config({.mean = pixels.mean, .std = pixels.std, .interpolation = pixels.interpolation});
  vision.update({{"patch_size", naflex.patch_size}, {"num_patches", naflex.table.width * naflex.table.height}});
  for (const char* key : {"size", "do_center_crop", "crop_size", kCropRoundsDown}) processor.erase(key);
  processor.update(
      {{"image_processor_type", "Siglip2ImageProcessor"},
       {"patch_size", naflex.patch_size},
       {"max_num_patches", (pixels.size.width / naflex.patch_size) * (pixels.size.height / naflex.patch_size)}});
  return {vision, processor};
}

std::pair<Json, Json> siglip_configs(const VitConfig& vit, const PreprocessConfig& pixels) {
  refuse_any("SiglipModel",
             {{vit.has_norm_pre, "a norm before its first block"}, {vit.pre_logits > 0, "a pre-logits layer"}});
  Json processor = processor_config(pixels);
  if (pixels.resize_mode == ResizeMode::kSquash) {
    for (const char* key : {"do_center_crop", "crop_size"}) processor.erase(key);
    processor["image_processor_type"] = "SiglipImageProcessor";
  }
  return {vision_config(vit, pixels.size, "SiglipModel"), processor};
}

}  // namespace

bool is_siglip(const ClipConfig& config) {
  const Architecture::Pointer trunk = trunk_of(config);
  const VitConfig* vit = as_vit(*trunk);
  return as_naflex(*trunk) != nullptr || (vit != nullptr && vit->pool == VitPool::kLatent);
}

Files siglip_model_files(const ModelDescription& model) {
  const ClipConfig& config = model.config;
  const TextConfig& text = config.text;
  refuse_any("SiglipModel", {{model.model_cfg["vision_cfg"].value("timm_proj", Json()) != "none",
                              "a projection after its image tower"},
                             {text.hub || text.causal || text.pool != TextPool::kLast, "another kind of text tower"},
                             {text.projection == TextProjection::kMatrix, "another kind of text projection"},
                             {text.transformer.layer_scale.has_value(), "LayerScale"},
                             {!model.tokenizer_files || config.tokenizer_options.strips_separator, "another tokenizer"},
                             {!config.init_logit_bias, "no logit bias"}});
  const Architecture::Pointer trunk = trunk_of(config);
  const NaFlexConfig* naflex = as_naflex(*trunk);
  const auto [vision, processor] =
      naflex != nullptr ? naflex_configs(*naflex, model.preprocess) : siglip_configs(*as_vit(*trunk), model.preprocess);
  const SavedTokenizer::Frame frame = SavedTokenizer::load(*model.tokenizer_files, {})->frame();
  Json texts = tower_config(text.transformer);
  texts.update({{"max_position_embeddings", text.context_length},
                {"vocab_size", text.vocab_size},
                {"projection_size", config.embed_dim},
                {"bos_token_id", nullptr},
                {"eos_token_id", frame.after[0]},
                {"pad_token_id", frame.padding}});
  Files files = with_cleaning(*model.tokenizer_files, config.tokenizer_options.cleaning);
  // The model was trained to see its padding, so it must be given no mask.
  Json settings = parse_json(files.at(SavedTokenizer::kSettingsFile));
  settings.update({{"model_max_length", text.context_length}, {"model_input_names", Json::array({"input_ids"})}});
  files[SavedTokenizer::kSettingsFile] = as_file(settings);
  files["config.json"] = as_file({{"architectures", Json::array({naflex != nullptr ? "Siglip2Model" : "SiglipModel"})},
                                  {"model_type", naflex != nullptr ? "siglip2" : "siglip"},
                                  {"text_config", texts},
                                  {"vision_config", vision}});
  files["preprocessor_config.json"] = as_file(processor);
  return files;
}

Files clip_model_files(const ClipConfig& config, const PreprocessConfig& preprocess) {
  const VitConfig* vision = as_vit(*config.image);
  if (vision == nullptr)
    fail_usage(
        "Transformers has open_clip's own ViT and SigLIP's, and no model with this image tower. Leave --format out.");
  const TextConfig& text = config.text;
  refuse_any("CLIPModel",
             {{config.decoder || vision->pooler_queries > 0, "CoCa's decoder or pooling"},
              {!vision->has_norm_pre, "no norm before its first block"},
              {text.transformer.layer_scale.has_value(), "LayerScale"},
              {!config.tokenizer.empty(), "another tokenizer"},
              {text.hub || !text.causal || text.pool != TextPool::kHighestId, "another kind of text tower"},
              {text.projection != TextProjection::kMatrix, "another kind of text projection"},
              {config.init_logit_bias.has_value(), "a logit bias"}});
  const Json projection{{"projection_dim", config.embed_dim}};
  Json images = vision_config(*vision, config.image_size, "CLIPModel"), texts = tower_config(text.transformer);
  texts.update({{"max_position_embeddings", text.context_length},
                {"vocab_size", text.vocab_size},
                {"bos_token_id", Tokenizer::kStartOfText},
                {"eos_token_id", Tokenizer::kEndOfText}});
  Json model{{"architectures", Json::array({"CLIPModel"})}, {"model_type", "clip"}};
  for (Json* part : {&images, &texts, &model}) part->update(projection);
  model.update({{"text_config", texts}, {"vision_config", images}});
  Files files = clip_tokenizer_files(text.context_length);
  files["config.json"] = as_file(model);
  files["preprocessor_config.json"] = as_file(processor_config(preprocess));
  return files;
}

bool is_transformers_vit(const ClassifierConfig& config) try {
  vit_model_files(config);
  return true;
} catch (const UsageError&) {
  return false;
}

Files vit_model_files(const ClassifierConfig& config) {
  const VitConfig* vit = as_vit(*config.encoder);
  if (vit == nullptr) fail_usage("only a ViT is exported to Transformers. Use --format timm.");
  refuse_any("ViT", {{vit->has_norm_pre, "a norm before its first block, as CLIP's towers do"},
                     {vit->norm_after_pool, "a norm after its pooling"},
                     {vit->pool == VitPool::kLatent || vit->pooler_queries > 0, "attention pooling"},
                     {vit->has_conv_stem, "convolutions before its blocks"},
                     {vit->pre_logits > 0, "a pre-logits layer"}});
  Json model{{"architectures", Json::array({"ViTForImageClassification"})}, {"model_type", "vit"}};
  model.update(vision_config(*vit, config.preprocess.size, "ViT"));
  UnorderedJson labels, numbers;
  for (int64_t i = 0; i < config.classes.count; ++i) {
    labels[std::to_string(i)] = config.classes.title(i);
    numbers[config.classes.title(i)] = i;
  }
  model.update({{"id2label", labels}, {"label2id", numbers}});
  return {{"config.json", as_file(model)}, {"preprocessor_config.json", as_file(processor_config(config.preprocess))}};
}

}  // namespace diptych
