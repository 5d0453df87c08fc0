#include <charconv>
#include <utility>

#include "base/error.h"
#include "bench/fields.h"

namespace diptych::bench {
namespace {

constexpr int kMostParentheses = 64;

class Calculator {
 public:
  Calculator(std::string_view text, const std::function<double(const std::string&)>& value_of)
      : text_(text), rest_(text), value_of_(value_of) {}

  double whole() {
    const double value = sum(0);
    if (!trim(rest_).empty()) refuse();
    return value;
  }

 private:
  [[noreturn]] void refuse() const { fail("'", text_, "' is not a number, or arithmetic with + - * / and brackets"); }

  // Whichever of `signs` comes next, or 0.
  char take(std::string_view signs) {
    rest_ = trim(rest_);
    if (rest_.find_first_of(signs) != 0) return 0;
    return std::exchange(rest_, rest_.substr(1))[0];
  }

  double sum(int level) {
    double value = product(level);
    while (const char sign = take("+-")) value = sign == '+' ? value + product(level) : value - product(level);
    return value;
  }

  double product(int level) {
    double value = factor(level);
    while (const char sign = take("*/")) value = sign == '*' ? value * factor(level) : value / factor(level);
    return value;
  }

  double factor(int level) {
    if (level > kMostParentheses) refuse();
    if (take("-")) return -factor(level + 1);
    if (take("{")) return slot();
    if (!take("(")) return number();
    const double value = sum(level + 1);
    if (!take(")")) refuse();
    return value;
  }

  double slot() {
    const std::string name(rest_.substr(0, rest_.find('}')));
    rest_.remove_prefix(name.size());
    if (!take("}")) refuse();
    return value_of_(name);
  }

  double number() {
    double value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) refuse();
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  std::string_view text_;
  std::string_view rest_;
  const std::function<double(const std::string&)>& value_of_;
};

}  // namespace

double calculate(std::string_view text, const std::function<double(const std::string&)>& value_of) {
  return Calculator(text, value_of).whole();
}

}  // namespace diptych::bench
