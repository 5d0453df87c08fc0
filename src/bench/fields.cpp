#include "bench/fields.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/names.h"

namespace diptych::bench {

const std::string& text_of(const Json& value) {
  if (value.is_object()) fail("it must be text, and is a map. Put quotes around text that starts with a brace.");
  if (!value.is_string()) fail("it must be text, and is ", value.is_null() ? "empty" : "a list");
  return value.get_ref<const std::string&>();
}

Words texts_of(const Json& list) {
  if (!list.is_array()) fail("it must be a list, as in [a, b]");
  Words texts;
  for (const Json& item : list) texts.push_back(text_of(item));
  return texts;
}

void for_each_key(const Json& map, const std::function<void(const std::string&, const Json&)>& read) {
  if (!map.is_object()) fail("it must be a map of keys to values");
  for (const auto& item : map.items()) in_context(item.key(), [&] { read(item.key(), item.value()); });
}

Fields::Fields(const Json& map, std::initializer_list<std::string_view> known, Expander& expander)
    : map_(map), expander_(expander) {
  for_each_key(map, [&](const std::string& key, const Json& /*value*/) {
    if (std::ranges::find(known, key) == known.end()) fail("there is no such key. The keys are ", join(known), ".");
  });
}

bool Fields::has(const std::string& key) const { return map_.contains(key) && !map_[key].is_null(); }

void Fields::require(const std::string& key) const {
  if (!has(key)) fail("it has no ", key);
}

void Fields::read(const std::string& key, const std::function<void(const Json&)>& use) const {
  if (has(key)) in_context(key, [&] { use(map_[key]); });
}

std::optional<std::string> Fields::text(const std::string& key) const {
  std::optional<std::string> text;
  read(key, [&](const Json& value) { text = expander_.text(text_of(value)); });
  return text;
}

std::optional<bool> Fields::truth(const std::string& key) const {
  static constexpr Names<bool, 2> kTruths{{{"true", true}, {"false", false}}};
  std::optional<bool> truth;
  read(key, [&](const Json& value) { truth = from_name(kTruths, ascii_lower(text_of(value))); });
  return truth;
}

std::optional<double> Fields::number(const std::string& key) const {
  const std::optional<std::string> filled = text(key);
  if (!filled || (!expander_.unset().empty() && filled->find('$') != std::string::npos)) return std::nullopt;
  const auto no_slots = [](const std::string& name) -> double { fail("there is no parameter '", name, "'"); };
  return in_context(key, [&] { return calculate(*filled, no_slots); });
}

std::optional<double> Fields::positive(const std::string& key) const {
  const std::optional<double> value = number(key);
  if (value && (!std::isfinite(*value) || *value <= 0)) fail(key, ": ", *value, " is not a number above 0");
  return value;
}

std::optional<int64_t> Fields::count(const std::string& key, int64_t least) const {
  const std::optional<double> value = number(key);
  if (!value) return std::nullopt;
  if (*value != std::floor(*value) || *value < static_cast<double>(least) || *value > 1e9) {
    fail(key, ": ", *value, " is not a whole number from ", least, " to a billion");
  }
  return static_cast<int64_t>(*value);
}

}  // namespace diptych::bench
