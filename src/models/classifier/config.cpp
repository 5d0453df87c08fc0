#include "models/classifier/config.h"

#include "models/families.h"
#include "models/open_clip_keys.h"

namespace diptych {
namespace {

constexpr Names<ResizeMode, 2> kCropModeNames{{{"center", ResizeMode::kShortest}, {"squash", ResizeMode::kSquash}}};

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

// A tower that only open_clip has, in the place of one of timm's models.
TimmModel parse_tower(Fields& arguments) {
  const TowerOptions options{arguments.take_dimension("embed_dim", nullptr), arguments.take("quick_gelu", false)};
  Fields vision_cfg = arguments.take_object("vision_cfg");
  TimmModel tower{.encoder = image_tower(vision_cfg, options)};
  vision_cfg.expect_no_more();
  return tower;
}

}  // namespace

std::optional<ClassifierConfig> named_classifier(const std::string& name) {
  const std::optional<TimmModel> model = timm_model(name);
  if (!model) return std::nullopt;
  return ClassifierConfig{.encoder = model->encoder, .preprocess = model->preprocess};
}

ClassifierConfig parse_timm_config(const Json& json) {
  Fields fields(json, "");
  const auto name = fields.take<std::string>("architecture", "");
  Fields arguments = fields.take_object("model_args");
  arguments.expect_defaults({{"in_chans", 3}});
  const auto pool = arguments.take("global_pool", fields.take<std::string>("global_pool", ""));
  const std::optional<TimmModel> model =
      name == kOpenClipTower ? parse_tower(arguments) : timm_model(name, arguments, pool);
  if (!model) fail("the architecture '", name, "' is not built yet. docs/classifiers.md lists those that are.");
  ClassifierConfig config{.encoder = model->encoder,
                          .preprocess = read_pretrained_cfg(fields.take_object("pretrained_cfg"), model->preprocess)};
  if (!config.outline().positions.empty())
    config.preprocess.size = arguments.take_size("img_size", config.preprocess.size);
  arguments.expect_no_more();
  check_image_size(*config.encoder, config.preprocess.size);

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

Json classifier_json(const ClassifierConfig& config) {
  const PreprocessConfig& pixels = config.preprocess;
  Json json = config.encoder->describe();
  if (!config.outline().positions.empty()) json["model_args"]["img_size"] = {pixels.size.height, pixels.size.width};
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
