#pragma once

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/names.h"
#include "image/image.h"

namespace diptych {

constexpr int64_t kMaxDimension = 1 << 20;

// Hands out the entries of a JSON object, and knows which were never asked for.
class Fields {
 public:
  Fields(Json object, std::string prefix) : rest_(std::move(object)), prefix_(std::move(prefix)) {
    if (!rest_.is_object())
      fail(prefix_.empty() ? "the config" : prefix_.substr(0, prefix_.size() - 1), " must be an object");
  }

  bool has(const std::string& key) const { return rest_.contains(key); }
  bool has_list(const std::string& key) const { return rest_.value(key, Json()).is_array(); }

  // Null if absent.
  Json take(const std::string& key) {
    Json value = rest_.value(key, Json());
    rest_.erase(key);
    return value;
  }

  template <class T>
  T take(const std::string& key, const T& fallback) {
    const Json value = take(key);
    try {
      return value.is_null() ? fallback : value.get<T>();
    } catch (const Json::exception&) {
      fail(prefix_, key, " cannot be ", value.dump());
    }
  }

  template <class Value, size_t N>
  Value take_choice(const std::string& key, const Names<Value, N>& names, Value fallback) {
    const auto name = take(key, std::string(to_name(names, fallback)));
    if (const std::optional<Value> value = find_name(names, name)) return *value;
    fail(prefix_, key, " = \"", name, "\" is not built yet");
  }

  Fields take_object(const std::string& key) { return {take(key, Json::object()), prefix_ + key + "."}; }

  int64_t dimension(const std::string& key, const Json& value) const {
    if (!value.is_number_integer() || value < 1 || value > kMaxDimension) {
      fail(prefix_, key, " must be a whole number from 1 to ", kMaxDimension, ", and is ", value.dump());
    }
    return value.get<int64_t>();
  }
  int64_t take_dimension(const std::string& key, const Json& fallback) { return dimension(key, take(key, fallback)); }

  // A list as long as `fallback`, with a number for each stage of a model.
  std::vector<int64_t> take_dimensions(const std::string& key, const std::vector<int64_t>& fallback) {
    const Json list = take(key, Json(fallback));
    if (!list.is_array() || list.size() != fallback.size())
      fail(prefix_, key, " must be ", fallback.size(), " numbers, and is ", list.dump());
    std::vector<int64_t> numbers;
    for (const Json& value : list) numbers.push_back(dimension(key, value));
    return numbers;
  }

  int64_t take_mlp_width(int64_t width, double usual_ratio = 4) {
    const double product = static_cast<double>(width) * take("mlp_ratio", usual_ratio);
    return dimension("mlp_ratio * width", static_cast<int64_t>(std::clamp(product, 0.0, 1e9)));
  }

  // One side, or the height and the width.
  Size take_size(const std::string& key, Size fallback) {
    return size(key, take(key, Json::array({fallback.height, fallback.width})));
  }
  Size size(const std::string& key, const Json& size) const {
    const bool pair = size.is_array() && size.size() == 2;
    return {.width = static_cast<int>(dimension(key, pair ? size[1] : size)),
            .height = static_cast<int>(dimension(key, pair ? size[0] : size))};
  }

  // Keys that the config's own library has and diptych does not: they may only have the values in `defaults`.
  void expect_defaults(const Json& defaults) {
    for (const auto& entry : defaults.items()) {
      const Json value = take(entry.key());
      if (!value.empty() && value != entry.value())
        fail(prefix_, entry.key(), " = ", value.dump(), " is not built yet");
    }
  }

  // Keys that mean nothing as long as those have their defaults.
  void ignore(std::initializer_list<const char*> keys) {
    for (const char* key : keys) rest_.erase(key);
  }

  void expect_no_more() const {
    if (!rest_.empty()) fail("unknown key ", prefix_, rest_.begin().key());
  }

 private:
  Json rest_;
  std::string prefix_;
};

}  // namespace diptych
