#include <cmath>
#include <nlohmann/json.hpp>

#include "models/open_clip_keys.h"
#include "pretrained/transformers_config.h"

namespace diptych {
namespace {

constexpr int kPillowBilinear = 2;
constexpr int kPillowBicubic = 3;

Json square(const Json& side) { return {{"height", side}, {"width", side}}; }

// Without what only names the backend, or the generation of the class.
std::string family_of(const Json& processor, const std::string& model_type) {
  for (const char* key : {"image_processor_type", "feature_extractor_type"}) {
    if (!processor.value(key, Json()).is_string()) continue;
    const auto name = processor[key].get<std::string>();
    std::string family =
        ascii_lower(name.substr(0, std::min(name.find("ImageProcessor"), name.find("FeatureExtractor"))));
    if (family == "bit") return "clip";
    if (family == "clip" || family == "siglip" || family == "siglip2" || family == "vit" || family == "deit")
      return family;
    fail(key, " = \"", name, "\" is not supported");
  }
  return model_type == "dinov2" ? "clip" : model_type;
}

// Where the class says 224, the model's own size serves.
Json defaults_of(const std::string& family, const Json& side) {
  Json defaults{{"do_resize", true}, {"do_rescale", true}, {"rescale_factor", 1.0 / 255}, {"do_normalize", true}};
  const PreprocessConfig openai;
  const bool is_clip = family == "clip";
  defaults.update({{"size", family == "deit" ? square(256)
                            : is_clip        ? side
                                             : square(side)},
                   {"resample", family == "vit" || family == "siglip2" ? kPillowBilinear : kPillowBicubic},
                   {"do_center_crop", is_clip || family == "deit"},
                   {"crop_size", side},
                   {"default_to_square", family == "vit" || family == "deit"},
                   {"image_mean", is_clip ? Json(openai.mean) : Json(0.5)},
                   {"image_std", is_clip ? Json(openai.std) : Json(0.5)}});
  return defaults;
}

// Null leaves a default as it is, but turns a step off.
Json over(Json defaults, const Json& given) {
  for (const auto& entry : given.items()) {
    if (!entry.value().is_null() || entry.key().starts_with("do_")) defaults[entry.key()] = entry.value();
  }
  return defaults;
}

// From a number, [height, width], or an object with unset keys in it.
Json as_size(Json size, bool number_is_square) {
  if (size.is_number()) return number_is_square ? square(size) : Json{{"shortest_edge", size}};
  if (size.is_array() && size.size() == 2) return {{"height", size[0]}, {"width", size[1]}};
  Json set = Json::object();
  for (const char* key : {"height", "width", "shortest_edge", "longest_edge", "max_height", "max_width"}) {
    if (size.is_object() && !size[key].is_null()) set[key] = size[key];
  }
  return set;
}

// For a model that takes images of any size.
Json side_in(const Json& processor) {
  const char* key = processor.value("do_center_crop", Json(true)) == true ? "crop_size" : "size";
  return as_size(processor.value(key, Json()), /*number_is_square=*/true).value("height", Json(224));
}

// (x * factor - mean) / std is (x / 255 - mean / scale) / (std / scale).
Json divided(Json channels, double scale) {
  if (std::abs(scale - 1) < 1e-9) return channels;
  if (channels.is_number()) return channels.get<double>() / scale;
  for (Json& channel : channels) channel = channel.get<double>() / scale;
  return channels;
}

Json filter_and_scale(Json settings, bool squashes) {
  const bool normalizes = settings["do_normalize"] == true;
  const double scale = 255 * settings["rescale_factor"].get<double>();
  return {{"interpolation", settings["resample"] == kPillowBilinear ? "bilinear" : "bicubic"},
          {"resize_mode", squashes ? "squash" : "shortest"},
          {"mean", divided(normalizes ? settings["image_mean"] : Json(0), scale)},
          {"std", divided(normalizes ? settings["image_std"] : Json(1), scale)}};
}

}  // namespace

Json preprocess_cfg_from_transformers(const Json& processor, const Json& config) {
  const auto model_type = config.at("model_type").get<std::string>();
  const bool is_classifier = describes_classifier(config);
  const Json tower = is_classifier ? config : tower_settings(config, "vision_config", Json::object());
  const Json side = is_dinov2(config) ? side_in(processor) : tower.value("image_size", Json(224));
  const std::string family = family_of(processor, model_type);
  if ((family == "siglip2") != (model_type == "siglip2"))
    fail("a Siglip2Model needs its own image processor, and no other model takes that");
  Json settings = over(defaults_of(family, side), processor);
  const auto require = [&](bool holds, const char* key, const std::string& reason = "") {
    if (!holds) fail(key, " = ", settings[key].dump(), " is not supported", reason);
  };
  require(settings["resample"] == kPillowBilinear || settings["resample"] == kPillowBicubic, "resample");
  for (const char* key : {"do_resize", "do_rescale"}) require(settings[key] == true, key);
  for (const char* key : {"do_pad", "use_square_size"}) require(settings[key] != true, key);
  require(settings["rescale_factor"].is_number() && settings["rescale_factor"] > 0, "rescale_factor");

  const Json size = as_size(settings["size"], settings["default_to_square"] == true);
  const bool squashes = size.contains("height"), crops = settings["do_center_crop"] == true;
  const Json resized = size.value(squashes ? "height" : "shortest_edge", Json());
  const Json result = crops ? as_size(settings["crop_size"], /*number_is_square=*/true) : size;
  require(crops || squashes, "do_center_crop");
  require(result == as_size(side, /*number_is_square=*/true), crops ? "crop_size" : "size",
          ": the model's image_size is " + side.dump());
  const bool shrinks = is_classifier && resized.is_number() && side.is_number() && resized > side;
  require(size == result || (size == as_size(resized, squashes) && (resized == side || shrinks)), "size");

  Json pixels = filter_and_scale(settings, squashes);
  // Only an export of diptych says otherwise, so that it gives the numbers of its source.
  if ((!squashes || shrinks) && settings[kCropRoundsDown] != false) pixels[kCropRoundsDown] = true;
  if (is_dinov2(config)) pixels["side"] = side;
  if (shrinks)
    pixels["crop_pct"] = side.get<double>() / (resized.get<double>() + 0.5);  // The size is rounded down again.
  return pixels;
}

Json naflex_size(const Json& processor, const Json& config) {
  const auto patch = tower_settings(config, "vision_config", {{"patch_size", 16}}).at("patch_size").get<int64_t>();
  const Json settings = over({{"patch_size", patch}, {"max_num_patches", 256}}, processor);
  if (settings["patch_size"] != patch)
    fail("patch_size = ", settings["patch_size"].dump(), ", and the model's is ", patch);
  const int64_t most = Fields(settings, "").take_dimension("max_num_patches", nullptr);
  auto rows = static_cast<int64_t>(std::sqrt(most));
  while (most % rows != 0) --rows;
  return rows * rows == most ? Json(rows * patch) : Json{rows * patch, most / rows * patch};
}

}  // namespace diptych
