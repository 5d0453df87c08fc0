#pragma once

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/names.h"

namespace diptych::cli {

using Words = std::vector<std::string>;

// The values that a number may have.
struct Bounds {
  double least = std::numeric_limits<double>::lowest();
  double most = std::numeric_limits<double>::max();
};
constexpr Bounds kPositiveCount{1, 1e15};
constexpr Bounds kNotNegative{0, 1e15};

// From a word to a value, and from a value to the way that Python prints it.
void parse_word(const std::string& word, Bounds bounds, std::string& value);
void parse_word(const std::string& word, Bounds bounds, int64_t& value);
void parse_word(const std::string& word, Bounds bounds, double& value);
void parse_word(const std::string& word, Bounds bounds, bool& value);
template <class T>
void parse_word(const std::string& word, Bounds bounds, std::optional<T>& value) {
  std::optional<T> parsed;
  if (word != "None") parse_word(word, bounds, parsed.emplace());  // Which is how params.txt spells it.
  value = std::move(parsed);
}

inline std::string show(const std::string& value) { return value.empty() ? "None" : value; }
inline std::string show(int64_t value) { return std::to_string(value); }
inline std::string show(double value) { return python_repr(value); }
template <class T>
std::string show(const std::optional<T>& value) {
  return value ? show(*value) : "None";
}

// The last value of a flag that decides which other flags there are, or which values they start with.
std::optional<std::string> peek(std::span<const std::string> arguments, std::string_view name, size_t shortest_prefix);

// A last argument that starts with this asks `Flags::parse` to print the ways to finish the word that follows it.
constexpr std::string_view kCompletionMark = "--\x01";

// Prints those of `words` that start with `typed`, one a line.
void print_completions(const Words& words, std::string_view typed);

// One command's flags, read as argparse reads them: `--flag=value` and unique prefixes work, and the last wins.
class Flags {
 public:
  enum class Arity : uint8_t { kNone, kAtMostOne, kOne, kOneOrMore, kAny };

  Flags(std::string command, std::string summary, std::string example)
      : command_(std::move(command)), summary_(std::move(summary)), example_(std::move(example)) {}

  // The heading under which the help lists the flags that follow.
  void section(std::string title) { section_ = std::move(title); }

  // A name without dashes is a positional argument. `set` is given the flag's words. `unset` is how the flag shows when
  // it is not given.
  void add_custom(std::string name, Arity arity, std::function<void(const Words&)> set, std::string unset,
                  std::string help);

  void add_switch(std::string name, bool& target, std::string help);

  // A flag with one value, of which every one counts and not only the last.
  void add_repeated(std::string name, Words& target, std::string help);

  // A flag that is true by itself, and may be followed by true or false.
  void add_boolean(std::string name, bool& target, std::string help);

  // Gives the flag that was added last the values that a shell may offer, which can depend on the arguments before it.
  using Offer = std::function<Words(std::span<const std::string> arguments)>;
  void offer(Offer values) { flags_.back().offer = std::move(values); }

  // Lets a flag that was added take `word` in the place of its value.
  void allow_word(const std::string& name, const std::string& word, bool& is_given, const std::string& help);

  // A second spelling.
  void add_alias(const std::string& alias, const std::string& name);

  // Of these two, only the one that is given last counts.
  void make_rivals(const std::string& a, const std::string& b);

  // Gives a flag before the command line does. A switch takes true or false. `origin` is for messages.
  void preset(const std::string& name, const Words& words, const std::string& origin);

  template <class T>
  void add(std::string name, T& target, std::string help, Bounds bounds = {}) {
    const auto set = [&target, bounds](const Words& words) { parse_word(words[0], bounds, target); };
    add_custom(std::move(name), Arity::kOne, set, show(target), std::move(help));
    flags_.back().show_given = [&target] { return show(target); };
  }

  template <class T>
  void add_list(std::string name, std::vector<T>& target, std::string help) {
    const auto set = [&target](const Words& words) {
      target.assign(words.size(), {});
      for (size_t i = 0; i < words.size(); ++i) parse_word(words[i], {}, target[i]);
    };
    add_custom(std::move(name), Arity::kOneOrMore, set, "None", std::move(help));
  }

  // `target` is a Value or an optional one.
  template <class Target, class Value, size_t N>
  void add_choice(std::string name, Target& target, const Names<Value, N>& names, const std::string& help) {
    Words spellings;
    for (const auto& choice : names) spellings.emplace_back(choice.first);
    const std::optional<Value> unset = target;
    add_custom(
        std::move(name), Arity::kOne, [&target, &names](const Words& words) { target = from_name(names, words[0]); },
        unset ? std::string(to_name(names, *unset)) : "None", concat(help, ": ", join(spellings)));
    offer([spellings](std::span<const std::string> /*arguments*/) { return spellings; });
  }

  // Returns false if the help or completions were asked for, and printed.
  bool parse(std::span<const std::string> arguments);

  bool has(std::string_view name) const;
  bool was_given(std::string_view name) const;

  // Every flag under argparse's name for it, with its value as Python prints it, less any secret.
  std::map<std::string, std::string> values() const;

 private:
  struct Flag {
    std::string name;
    Arity arity;
    std::function<void(const Words&)> set;
    std::string unset;
    std::string help;
    std::string section;
    std::function<std::string()> show_given;
    std::optional<Words> given;
    std::string origin;  // Of `given`, unless that is the command line.
    std::string rival;
    Offer offer;
    bool repeats = false;
  };

  Flag& at(const std::string& name);
  void give(Flag& flag, const Words& words, const std::string& origin = "");
  Words names() const;
  Words completions(std::span<const std::string> arguments, std::string_view typed) const;
  std::string spell_out(const std::string& argument) const;
  Words for_cli11(std::span<const std::string> arguments) const;
  void set_targets() const;

  std::string command_;
  std::string summary_;
  std::string example_;
  std::string section_;
  std::vector<Flag> flags_;
  std::map<std::string, std::string> aliases_;
};

}  // namespace diptych::cli
