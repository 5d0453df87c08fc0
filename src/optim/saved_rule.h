#pragma once

#include "formats/value.h"
#include "optim/rule.h"

// An UpdateRule as one of the `param_groups` in the state of PyTorch's AdamW, Adam or SGD. LAMB's is Adam's with one
// more entry, `max_weight_norm`, and timm's LAMB has timm's.
namespace diptych {

// `is_adapted` tells whether LAMB scales this group's steps. Only timm's LAMB records their number here.
Value describe_group(const UpdateRule& rule, bool is_adapted, int64_t steps, Value::List indices);

// `rule` with the settings of `group`. Fails if that is another method's.
UpdateRule read_group(const Value& group, UpdateRule rule);

// The settings that the method uses, but for the rate.
std::string as_flags(const UpdateRule& rule);

}  // namespace diptych
