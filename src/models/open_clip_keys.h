#pragma once

#include "models/fields.h"
#include "nn/transformer_config.h"

// The keys that open_clip's `vision_cfg`, `text_cfg` and `multimodal_cfg` share.
namespace diptych {

// Everything but the heads, which the towers give in different ways.
TransformerConfig parse_transformer(Fields& fields, int64_t default_width, bool quick_gelu);

// The other way. QuickGELU is not among these keys.
Json transformer_keys(const TransformerConfig& config);

void check_heads(int64_t width, int64_t heads, const char* tower);

}  // namespace diptych
