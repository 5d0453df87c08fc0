#include "models/classifier_config.h"

#include <algorithm>
#include <cmath>

#include "models/fields.h"
#include "models/transformers_config.h"

namespace diptych {
namespace {

constexpr int64_t kMostBlocks = 10'000;
constexpr double kTimmNormEps = 1e-6;
constexpr Names<ResizeMode, 2> kCropModeNames{{{"center", ResizeMode::kShortest}, {"squash", ResizeMode::kSquash}}};

constexpr Names<TransformerConfig, 4> kVitSizes{{{"tiny", {.width = 192, .heads = 3, .layers = 12}},
                                                 {"small", {.width = 384, .heads = 6, .layers = 12}},
                                                 {"base", {.width = 768, .heads = 12, .layers = 12}},
                                                 {"large", {.width = 1024, .heads = 16, .layers = 24}}}};
constexpr Names<ResNetConfig, 3> kResNets{{{"resnet18", {.layers = {2, 2, 2, 2}}},
                                           {"resnet34", {.layers = {3, 4, 6, 3}}},
                                           {"resnet50", {.layers = {3, 4, 6, 3}, .bottleneck = true}}}};

// vit_SIZE_patchP_SIDE, perhaps with `clip` or `clip_quickgelu` before the side.
std::optional<ClassifierConfig> named_vit(const std::string& name) {
  const std::vector<std::string_view> parts = split(name, "_");
  if (parts.size() < 4 || parts[0] != "vit" || !parts[2].starts_with("patch")) return std::nullopt;
  const auto* size = std::ranges::find(kVitSizes, parts[1], &decltype(kVitSizes)::value_type::first);
  const std::string kind = join(std::span(parts).subspan(3, parts.size() - 4), "_");
  const int64_t patch = parse_int(parts[2].substr(5)).value_or(0);
  const int64_t side = parse_int(parts.back()).value_or(0);
  if (size == kVitSizes.end() || patch < 1 || side < patch || side > kMaxDimension) return std::nullopt;
  if (!kind.empty() && kind != "clip" && kind != "clip_quickgelu") return std::nullopt;

  VisionConfig vision{.transformer = size->second,
                      .image_size = {static_cast<int>(side), static_cast<int>(side)},
                      .patch_size = patch,
                      .has_ln_pre = !kind.empty()};
  vision.transformer.mlp_width = 4 * vision.transformer.width;
  vision.transformer.gelu = kind == "clip_quickgelu" ? Gelu::kQuick : Gelu::kExact;
  PreprocessConfig preprocess{.size = vision.image_size, .crop_fraction = 0.9};
  if (kind.empty()) {
    vision.transformer.norm_eps = kTimmNormEps;
    preprocess.mean = preprocess.std = {0.5, 0.5, 0.5};
  }
  return ClassifierConfig{.trunk = VitConfig{vision}, .preprocess = preprocess};
}

void read_arguments(Fields& arguments, const std::string& pool, VitConfig& config) {
  arguments.expect_defaults({{"qkv_bias", true}, {"class_token", true}});
  VisionConfig& vision = config.vision;
  TransformerConfig& transformer = vision.transformer;
  vision.image_size = arguments.take_size("img_size", vision.image_size);
  vision.patch_size = arguments.take_dimension("patch_size", vision.patch_size);
  if (vision.patches() == 0) fail("patch_size is larger than the image");
  transformer.width = arguments.take_dimension("embed_dim", transformer.width);
  transformer.layers = arguments.take_dimension("depth", transformer.layers);
  transformer.heads = arguments.take_dimension("num_heads", transformer.heads);
  if (transformer.width % transformer.heads != 0) fail("embed_dim does not divide into ", transformer.heads, " heads");
  transformer.mlp_width = arguments.take_mlp_width(transformer.width);
  if (const double scale = arguments.take("init_values", 0.0); scale != 0) transformer.layer_scale = scale;
  transformer.norm_eps = arguments.take("norm_eps", transformer.norm_eps);
  transformer.gelu = arguments.take_choice("act_layer", kGeluNames, transformer.gelu);
  vision.has_ln_pre = arguments.take("pre_norm", vision.has_ln_pre);
  if (!pool.empty() && pool != "token" && pool != "avg") fail("global_pool = \"", pool, "\" is not built yet");
  vision.average_pool = pool == "avg";
  vision.norm_after_pool = arguments.take("fc_norm", vision.average_pool);
  if (const Json width = arguments.take("representation_size"); !width.is_null()) {
    config.pre_logits = arguments.dimension("representation_size", width);
  }
}

void read_arguments(Fields& arguments, const std::string& pool, ResNetConfig& config) {
  if (!pool.empty() && pool != "avg") fail("global_pool = \"", pool, "\" is not built yet");
  config.layers = arguments.take("layers", config.layers);
  if (std::ranges::min(config.layers) < 1 || std::ranges::max(config.layers) > kMostBlocks) {
    fail("model_args.layers must be four numbers from 1 to ", kMostBlocks);
  }
}

// Its other keys tell of the weights' origin.
PreprocessConfig read_pretrained_cfg(Fields fields, const PreprocessConfig& defaults) {
  Json known = preprocess_json(defaults);
  for (const char* key : {"mean", "std", "interpolation"}) known[key] = fields.take(key, known[key]);
  const auto shape = fields.take("input_size", std::array{3, defaults.size.height, defaults.size.width});
  if (shape[0] != 3) fail("pretrained_cfg.input_size must have 3 channels");
  for (const int side : {shape[1], shape[2]}) fields.dimension("input_size", side);
  PreprocessConfig config = parse_preprocess_config(known, {.width = shape[2], .height = shape[1]});
  config.resize_mode = from_name(kCropModeNames, fields.take<std::string>("crop_mode", "center"));
  config.crop_rounds_down = fields.take(kCropRoundsDown, false);
  config.crop_fraction = fields.take("crop_pct", defaults.crop_fraction);
  if (config.crop_fraction < 0.1 || config.crop_fraction > 1) fail("pretrained_cfg.crop_pct must be from 0.1 to 1");
  return config;
}

ClassifierConfig parse_timm_config(Fields fields) {
  const auto architecture = fields.take<std::string>("architecture", "");
  const std::optional<ClassifierConfig> named = named_classifier(architecture);
  if (!named) fail("the architecture '", architecture, "' is not built yet. Plain ViTs and resnet18, 34 and 50 are.");
  ClassifierConfig config = *named;
  config.preprocess =
      read_pretrained_cfg({fields.take("pretrained_cfg", Json::object()), "pretrained_cfg."}, config.preprocess);
  auto* vit = std::get_if<VitConfig>(&config.trunk);
  if (vit != nullptr) vit->vision.image_size = config.preprocess.size;

  Fields arguments(fields.take("model_args", Json::object()), "model_args.");
  arguments.expect_defaults({{"in_chans", 3}});
  const auto pool = arguments.take("global_pool", fields.take<std::string>("global_pool", ""));
  std::visit([&](auto& trunk) { read_arguments(arguments, pool, trunk); }, config.trunk);
  arguments.expect_no_more();
  if (vit != nullptr) config.preprocess.size = vit->vision.image_size;

  Classes& classes = config.classes;
  classes.names = fields.take("label_names", classes.names);
  classes.count = fields.take("num_classes", std::ssize(classes.names));
  if (classes.count != 0) fields.dimension("num_classes", classes.count);
  if (!classes.names.empty() && std::ssize(classes.names) != classes.count) {
    fail("there are ", classes.names.size(), " label_names for ", classes.count, " classes");
  }
  fields.ignore({"num_features", "label_descriptions"});
  fields.expect_no_more();
  return config;
}

Json trunk_json(const ResNetConfig& config) {
  return {{"architecture", config.bottleneck ? "resnet50" : "resnet18"}, {"model_args", {{"layers", config.layers}}}};
}

// What timm has no argument for is written only where it is needed.
Json trunk_json(const VitConfig& config) {
  const VisionConfig& vision = config.vision;
  const TransformerConfig& transformer = vision.transformer;
  Json arguments{
      {"img_size", {vision.image_size.height, vision.image_size.width}},
      {"patch_size", vision.patch_size},
      {"embed_dim", transformer.width},
      {"depth", transformer.layers},
      {"num_heads", transformer.heads},
      {"mlp_ratio", mlp_ratio(static_cast<double>(transformer.width), static_cast<double>(transformer.mlp_width))},
      {"act_layer", to_name(kGeluNames, transformer.gelu)},
      {"pre_norm", vision.has_ln_pre},
      {"global_pool", vision.average_pool ? "avg" : "token"},
      {"fc_norm", vision.norm_after_pool}};
  if (transformer.layer_scale) arguments["init_values"] = *transformer.layer_scale;
  if (transformer.norm_eps != kTimmNormEps) arguments["norm_eps"] = transformer.norm_eps;
  if (config.pre_logits > 0) arguments["representation_size"] = config.pre_logits;
  return {{"architecture", "vit_base_patch16_224"}, {"model_args", arguments}};
}

}  // namespace

std::optional<ClassifierConfig> named_classifier(const std::string& name) {
  for (const auto& [spelling, trunk] : kResNets) {
    if (spelling != name) continue;
    return ClassifierConfig{
        .trunk = trunk,
        .preprocess = {.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}, .crop_fraction = 0.875}};
  }
  return named_vit(name);
}

bool describes_classifier(const Json& config) {
  return config.contains("architecture") || (config.contains("model_type") && config["model_type"] == "vit");
}

ClassifierConfig parse_classifier_config(const Json& config, const Json& preprocessor_config) {
  return parse_timm_config(
      {config.contains("model_type") ? timm_config_from_transformers(config, preprocessor_config) : config, ""});
}

Json classifier_json(const ClassifierConfig& config) {
  const PreprocessConfig& pixels = config.preprocess;
  Json json = std::visit([](const auto& trunk) { return trunk_json(trunk); }, config.trunk);
  json["num_classes"] = config.classes.count;
  json["label_names"] = config.classes.names;
  json["pretrained_cfg"] = {{"input_size", {3, pixels.size.height, pixels.size.width}},
                            {"mean", pixels.mean},
                            {"std", pixels.std},
                            {"interpolation", to_name(kInterpolationNames, pixels.interpolation)},
                            {"crop_mode", to_name(kCropModeNames, pixels.resize_mode)},
                            {"crop_pct", pixels.crop_fraction}};
  if (pixels.crop_rounds_down) json["pretrained_cfg"][kCropRoundsDown] = true;
  return json;
}

}  // namespace diptych
