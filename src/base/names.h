#pragma once

#include <array>
#include <ranges>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace diptych {

// How the values of an enumeration are spelled in flags and files.
template <class Value, size_t N>
using Names = std::array<std::pair<std::string_view, Value>, N>;

template <class Value, size_t N>
std::optional<Value> find_name(const Names<Value, N>& names, std::string_view name) {
  for (const auto& [spelling, value] : names) {
    if (spelling == name) return value;
  }
  return std::nullopt;
}

template <class Value, size_t N>
Value from_name(const Names<Value, N>& names, std::string_view name) {
  if (const std::optional<Value> value = find_name(names, name)) return *value;
  fail("'", name, "' is not one of ", join(std::views::keys(names)));
}

// The first spelling of `value`.
template <class Value, size_t N>
std::string_view to_name(const Names<Value, N>& names, Value value) {
  for (const auto& [spelling, candidate] : names) {
    if (candidate == value) return spelling;
  }
  fail("a value has no name");
}

}  // namespace diptych
