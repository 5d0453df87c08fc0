#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace diptych {

// Keys keep their order, so that output reads as open_clip's does.
using Json = nlohmann::ordered_json;

// Fails on malformed text, and on nesting deeper than 64 levels.
Json parse_json(std::string_view text);

// Fails with TooLarge too, at more than `most_values`. Each takes far more memory than its text.
Json parse_json(std::string_view text, size_t most_values);

// The same for large objects in which keys are looked up, which a `Json` does by trying each.
using UnorderedJson = nlohmann::json;
UnorderedJson parse_unordered_json(std::string_view text);

// Bytes that are not UTF-8, as a file's name may have, become U+FFFD.
std::string as_line(const Json& value);

}  // namespace diptych
