#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace diptych {

// Keys keep their order, so that output reads as open_clip's does.
using Json = nlohmann::ordered_json;

// Fails on malformed text, and on nesting deeper than 64 levels.
Json parse_json(std::string_view text);

// The same for objects with very many keys, which take quadratic time to keep in order. The members named `without` in
// the objects of the second level are left out.
using UnorderedJson = nlohmann::json;
UnorderedJson parse_large_json(std::string_view text, std::string_view without);

}  // namespace diptych
