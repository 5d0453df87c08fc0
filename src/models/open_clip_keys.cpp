#include "models/open_clip_keys.h"

#include <cmath>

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

TransformerConfig parse_transformer(Fields& fields, int64_t default_width, bool quick_gelu) {
  constexpr Names<bool, 2> kIsTanh{{{"none", false}, {"tanh", true}}};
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

Json transformer_keys(const TransformerConfig& config) {
  Json keys{{"width", config.width},
            {"layers", config.layers},
            {"mlp_ratio", config.ratio()},
            {"norm_kwargs", {{"eps", config.norm_eps}}}};
  if (config.layer_scale) keys["ls_init_value"] = *config.layer_scale;
  if (config.gelu == Gelu::kTanh) keys["act_kwargs"] = {{"approximate", "tanh"}};
  return keys;
}

void check_heads(int64_t width, int64_t heads, const char* tower) {
  if (heads < 1 || width % heads != 0) fail(tower, ": a width of ", width, " does not divide into ", heads, " heads");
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
