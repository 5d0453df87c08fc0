#include <nlohmann/json.hpp>

#include "formats/value.h"

namespace diptych {

Value to_value(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) {
    Value::List list;
    for (const Json& item : json) list.items.push_back(to_value(item));
    return list;
  }
  if (!json.is_object()) return {};
  Value::Dict dict;
  for (const auto& entry : json.items()) dict.push_back({entry.key(), to_value(entry.value())});
  return dict;
}

Json as_json(const Value& value) {
  if (value.is<std::monostate>()) return nullptr;
  if (value.is<bool>()) return value.as<bool>();
  if (value.is<int64_t>()) return value.as<int64_t>();
  if (value.is<double>()) return value.as<double>();
  if (value.is<std::string>()) return value.as<std::string>();
  if (value.is<Value::List>()) {
    Json array = Json::array();
    for (const Value& item : value.as<Value::List>().items) array.push_back(as_json(item));
    return array;
  }
  Json object = Json::object();
  for (const Value::Entry& entry : value.as<Value::Dict>()) object[entry.key.as<std::string>()] = as_json(entry.value);
  return object;
}

}  // namespace diptych
