#include "models/open_clip_keys.h"

#include <cmath>

namespace diptych {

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

}  // namespace diptych
