#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace diptych::bench {

// A regular expression in Python's syntax.
class Pattern {
 public:
  explicit Pattern(std::string source);

  const std::string& source() const { return source_; }
  size_t groups() const;

  // As `re.findall`: of each match the first group, or all of it if there is none. They are views into `line`, which
  // need not be valid UTF-8.
  std::vector<std::string_view> find_all(std::string_view line) const;

 private:
  std::string source_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace diptych::bench
