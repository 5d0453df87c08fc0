#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace diptych::bench {

using Words = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

// Fills in `{parameter}`, and then `$VAR`, `${VAR}` and `${VAR:-default}`. Other braces are left as they are.
class Expander {
 public:
  Expander(Variables parameters, Variables variables)
      : parameters_(std::move(parameters)), variables_(std::move(variables)) {}

  void set(const std::string& name, std::string value) { variables_[name] = std::move(value); }
  const Variables& variables() const { return variables_; }

  std::string text(std::string_view source);

  // Split as a shell does it, except that a variable's value is never split. In single quotes, where the text may be a
  // script, an unset variable is left as it is.
  Words words(std::string_view source);

  // The variables that were wanted and not set. Each was left as it is.
  const std::set<std::string>& unset() const { return unset_; }

 private:
  std::string fill_parameters(std::string_view source) const;
  std::string fill_variables(std::string_view source, bool may_be_unset, int level);

  // These take what they read off the start of `rest`.
  std::string take_next(std::string_view& rest, bool may_be_unset, int level);
  std::string take_quoted(std::string_view& rest);

  Variables parameters_;
  Variables variables_;
  std::set<std::string> unset_;
};

// A line that a shell would split into `words`.
std::string quote(const Words& words);

}  // namespace diptych::bench
