#pragma once

#include <functional>
#include <initializer_list>
#include <optional>

#include "base/json.h"
#include "bench/expander.h"

namespace diptych::bench {

// The value of numbers and `{name}` slots joined by + - * / and brackets. `value_of` fails for a name that it lacks.
double calculate(std::string_view text, const std::function<double(const std::string&)>& value_of);

const std::string& text_of(const Json& value);
Words texts_of(const Json& list);

// Calls `read` for each key of a map, and names the key in any error.
void for_each_key(const Json& map, const std::function<void(const std::string&, const Json&)>& read);

// A map of a benchmark file, whose values may hold parameters and variables. A key whose value is null counts as
// absent, so that an entry can drop one that it has merged in.
class Fields {
 public:
  // Fails on any other key than those of `known`.
  Fields(const Json& map, std::initializer_list<std::string_view> known, Expander& expander);

  bool has(const std::string& key) const;
  void require(const std::string& key) const;

  // Calls `use` if the key is there, and names it in any error.
  void read(const std::string& key, const std::function<void(const Json&)>& use) const;

  std::optional<std::string> text(const std::string& key) const;
  std::optional<bool> truth(const std::string& key) const;

  // These may be arithmetic. They are also empty if they need a variable that is unset.
  std::optional<double> positive(const std::string& key) const;
  std::optional<int64_t> count(const std::string& key, int64_t least) const;

 private:
  std::optional<double> number(const std::string& key) const;

  const Json& map_;
  Expander& expander_;
};

}  // namespace diptych::bench
