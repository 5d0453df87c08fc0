#include "models/preprocess_config.h"

#include "models/fields.h"

namespace diptych {
namespace {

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
