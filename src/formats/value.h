#pragma once

#include <concepts>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "formats/host_tensor.h"

namespace diptych {

// What a weights file or a checkpoint can hold: Python's plain containers, and tensors.
class Value {
 public:
  struct Entry;
  struct List {
    std::vector<Value> items;
    bool is_tuple = false;
  };
  using Dict = std::vector<Entry>;  // In the order of insertion.
  struct Unread {                   // Any other Python object.
    std::string type;
  };
  using Variant = std::variant<std::monostate, bool, int64_t, double, std::string, List, Dict, HostTensor, Unread>;

  Value() = default;  // None
  template <class T>
    requires(!std::same_as<T, Value> && std::constructible_from<Variant, T>)
  Value(T content) : content_(std::move(content)) {}

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(content_);
  }

  template <class T>
  const T& as() const {
    if (!is<T>()) fail("an entry has an unexpected type");
    return std::get<T>(content_);
  }

  // An int or a float.
  double number() const { return is<int64_t>() ? static_cast<double>(as<int64_t>()) : as<double>(); }

  // The entry of a dict under a string key. `find` gives null where `at` fails.
  const Value* find(std::string_view key) const;
  const Value& at(std::string_view key) const;

  const Variant& content() const { return content_; }

 private:
  Variant content_;
};

struct Value::Entry {
  Value key;
  Value value;
};

inline const Value* Value::find(std::string_view key) const {
  if (!is<Dict>()) return nullptr;
  for (const Entry& entry : as<Dict>()) {
    if (entry.key.is<std::string>() && entry.key.as<std::string>() == key) return &entry.value;
  }
  return nullptr;
}

inline const Value& Value::at(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr) fail("the entry '", key, "' is missing");
  return *value;
}

// Between JSON and the same data as Python objects.
Value to_value(const Json& json);
Json as_json(const Value& value);

}  // namespace diptych
