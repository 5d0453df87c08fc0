#pragma once

#include "base/json.h"
#include "formats/value.h"

namespace diptych {

// Between JSON and the same data as Python objects.
Value to_value(const Json& json);
Json as_json(const Value& value);

}  // namespace diptych
