#include "cli/flags.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <iostream>

#include "base/secrets.h"
#include "base/suggest.h"

namespace diptych::cli {
namespace {

constexpr int kMostWords = 1 << 24;

// Python takes `1_000` and `+1`.
std::string plain_number(const std::string& word) {
  return replace_all(word.substr(word.starts_with('+') ? 1 : 0), "_", "");
}

void check_bounds(double value, Bounds bounds) {
  if (value < bounds.least) fail(value, " is too small; the least is ", bounds.least);
  if (value > bounds.most) fail(value, " is too large; the most is ", bounds.most);
}

}  // namespace

void parse_word(const std::string& word, Bounds /*bounds*/, std::string& value) { value = word; }

void parse_word(const std::string& word, Bounds bounds, int64_t& value) {
  const std::optional<int64_t> number = parse_int(plain_number(word));
  if (!number) fail("'", word, "' is not a whole number");
  check_bounds(static_cast<double>(*number), bounds);
  value = *number;
}

void parse_word(const std::string& word, Bounds bounds, double& value) {
  value = parse_double(plain_number(word)).value_or(NAN);
  if (!std::isfinite(value)) fail("'", word, "' is not a number");
  check_bounds(value, bounds);
}

void parse_word(const std::string& word, Bounds /*bounds*/, bool& value) {
  const auto is_one_of = [&](const Words& words) { return std::ranges::count(words, ascii_lower(word)) > 0; };
  value = is_one_of({"true", "t", "1", "yes", "y"});
  if (!value && !is_one_of({"false", "f", "0", "no", "n"})) fail("'", word, "' is not true or false");
}

std::optional<std::string> peek(std::span<const std::string> arguments, std::string_view name, size_t shortest_prefix) {
  std::optional<std::string> value;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string spelling = arguments[i].substr(0, arguments[i].find('='));
    if (spelling.size() < shortest_prefix || !name.starts_with(spelling)) continue;
    if (spelling != arguments[i]) {
      value = arguments[i].substr(spelling.size() + 1);
    } else if (i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
      value = arguments[i + 1];
    }
  }
  return value;
}

void print_completions(const Words& words, std::string_view typed) {
  for (const std::string& word : words) {
    if (word.starts_with(typed)) std::cout << word << '\n';
  }
}

void Flags::add_custom(std::string name, Arity arity, std::function<void(const Words&)> set, std::string unset,
                       std::string help) {
  flags_.push_back({.name = std::move(name),
                    .arity = arity,
                    .set = std::move(set),
                    .unset = std::move(unset),
                    .help = std::move(help),
                    .section = section_});
}

void Flags::add_switch(std::string name, bool& target, std::string help) {
  add_custom(
      std::move(name), Arity::kNone, [&target](const Words& /*none*/) { target = true; }, "False", std::move(help));
}

void Flags::add_boolean(std::string name, bool& target, std::string help) {
  const auto set = [&target](const Words& words) {
    parse_word(join(words).empty() ? "true" : join(words), {}, target);
  };
  add_custom(std::move(name), Arity::kAtMostOne, set, target ? "True" : "False", std::move(help));
  flags_.back().show_given = [&target] { return target ? "True" : "False"; };
}

void Flags::add_alias(const std::string& alias, const std::string& name) {
  aliases_[alias] = name;
  at(name).help += concat(" (or ", alias, ")");
}

void Flags::allow_word(const std::string& name, const std::string& word, bool& is_given, const std::string& help) {
  Flag& flag = at(name);
  flag.set = [word, &is_given, set = flag.set](const Words& words) {
    is_given = words[0] == word;
    if (!is_given) set(words);
  };
  flag.help += concat("; ", word, " is ", help);
}

void Flags::make_rivals(const std::string& a, const std::string& b) {
  at(a).rival = b;
  at(b).rival = a;
}

void Flags::preset(const std::string& name, const Words& words, const std::string& origin) try {
  Flag& flag = at(aliases_.contains(name) ? aliases_.at(name) : name);
  for (const std::string& word : words) keep_out_of_messages(word);
  const bool takes_several = flag.arity == Arity::kAny || flag.arity == Arity::kOneOrMore;
  if (takes_several ? words.empty() && flag.arity != Arity::kAny : words.size() != 1)
    fail(name, " cannot take ", words.size(), " values");
  bool is_on = true;
  if (flag.arity == Arity::kNone) in_context(name, [&] { parse_word(words[0], {}, is_on); });
  give(flag, flag.arity == Arity::kNone ? Words() : words, origin);
  if (!is_on) flag.given.reset();
} catch (const Error& error) {
  fail_usage(origin, ": ", error.what());
}

Flags::Flag& Flags::at(const std::string& name) {
  const auto found = std::ranges::find(flags_, name, &Flag::name);
  if (found == flags_.end()) fail("there is no flag ", name, ".", did_you_mean(name, names()));
  return *found;
}

void Flags::add_repeated(std::string name, Words& target, std::string help) {
  add_custom(std::move(name), Arity::kOne, [&target](const Words& words) { target = words; }, "None", std::move(help));
  flags_.back().repeats = true;
}

void Flags::give(Flag& flag, const Words& words, const std::string& origin) {
  Words all = flag.repeats ? flag.given.value_or(Words()) : Words();
  all.insert(all.end(), words.begin(), words.end());
  flag.given = all;
  flag.origin = origin;
  if (!flag.rival.empty()) at(flag.rival).given.reset();
}

Words Flags::names() const {
  Words names{"--help"};
  for (const Flag& flag : flags_) {
    if (flag.name.starts_with("--")) names.push_back(flag.name);
  }
  return names;
}

// None leaves it to the shell, which offers files.
Words Flags::completions(std::span<const std::string> arguments, std::string_view typed) const {
  if (typed.starts_with('-')) return names();
  const auto flag = arguments.empty() ? flags_.end() : std::ranges::find(flags_, arguments.back(), &Flag::name);
  return flag != flags_.end() && flag->offer ? flag->offer(arguments) : Words();
}

std::string Flags::spell_out(const std::string& argument) const {
  if (!argument.starts_with("--") || argument == "--help") return argument;
  const std::string name = argument.substr(0, argument.find('='));
  if (aliases_.contains(name)) return aliases_.at(name) + argument.substr(name.size());
  Words matches;
  for (const Flag& flag : flags_) {
    if (flag.name == name) return argument;
    if (flag.name.starts_with(name)) matches.push_back(flag.name);
  }
  if (matches.empty())
    fail_usage("unknown flag ", name, ".", did_you_mean(name, names()), " See `diptych ", command_, " --help`.");
  // So that --warm means --warmup, as in open_clip, which has no --warmup-fraction.
  const auto extends_first = [&](const std::string& match) { return match.starts_with(matches[0]); };
  if (!std::ranges::all_of(matches, extends_first)) fail_usage(name, " could be ", join_some(matches, 6));
  return matches[0] + argument.substr(name.size());
}

// Spelled out, and last first.
Words Flags::for_cli11(std::span<const std::string> arguments) const {
  Words reversed;
  for (const std::string& argument : arguments) {
    const std::string whole = spell_out(argument);
    // CLI11 would give `--flag=` the next argument as its value.
    const bool empty_value = whole.starts_with("--") && whole.find('=') == whole.size() - 1;
    reversed.push_back(empty_value ? whole.substr(0, whole.size() - 1) : whole);
    if (empty_value) reversed.emplace_back();
  }
  std::ranges::reverse(reversed);
  return reversed;
}

bool Flags::parse(std::span<const std::string> arguments) {
  if (!arguments.empty() && arguments.back().starts_with(kCompletionMark)) {
    const std::string typed = arguments.back().substr(kCompletionMark.size());
    print_completions(completions(arguments.first(arguments.size() - 1), typed), typed);
    return false;
  }
  CLI::App app(summary_, "diptych " + command_);
  app.footer("Example:\n  " + example_);
  for (Flag& flag : flags_) {
    const auto remember = [this, &flag](const CLI::results_t& words) {
      give(flag, words);
      return true;
    };
    CLI::Option* option = flag.arity == Arity::kNone
                              ? app.add_flag_callback(
                                    flag.name, [this, &flag] { give(flag, {}); }, flag.help)
                              : app.add_option(flag.name, remember, flag.help)->type_name("VALUE");
    option->group(flag.section)->trigger_on_parse(flag.name.starts_with("--"));
    if (!flag.name.starts_with("--")) option->type_name("");
    if (flag.arity == Arity::kNone) option->disable_flag_override();
    if (flag.arity == Arity::kOne && flag.unset != "None") option->default_str(flag.unset);
    if (flag.arity == Arity::kAtMostOne) option->expected(0, 1);
    if (flag.arity == Arity::kOneOrMore || flag.arity == Arity::kAny) {
      option->expected(flag.arity == Arity::kAny ? 0 : 1, kMostWords)->allow_extra_args();
    }
  }

  try {
    app.parse(for_cli11(arguments));
  } catch (const CLI::CallForHelp&) {
    std::cout << app.help();
    return false;
  } catch (const CLI::ParseError& error) {
    fail_usage(error.what(), ". See `diptych ", command_, " --help`.");
  }

  set_targets();
  return true;
}

void Flags::set_targets() const {
  for (const Flag& flag : flags_) {
    if (!flag.given) continue;
    // `--pretrained --epochs 3` must not look for weights named "--epochs".
    if (flag.arity == Arity::kOne && flag.given->front().starts_with("--")) fail_usage(flag.name, " needs a value");
    try {
      flag.set(*flag.given);
    } catch (const Error& error) {
      fail_usage(flag.origin, flag.origin.empty() ? "" : ": ", flag.name, ": ", error.what());
    }
  }
}

bool Flags::has(std::string_view name) const { return std::ranges::count(flags_, name, &Flag::name) > 0; }

bool Flags::was_given(std::string_view name) const {
  return std::ranges::any_of(flags_, [&](const Flag& flag) { return flag.name == name && flag.given; });
}

std::map<std::string, std::string> Flags::values() const {
  std::map<std::string, std::string> values;
  for (const Flag& flag : flags_) {
    std::string& value = values[replace_all(flag.name.substr(2), "-", "_")];
    if (!flag.given) {
      value = flag.unset;
    } else if (flag.show_given) {
      value = flag.show_given();
    } else if (flag.arity == Arity::kNone || (flag.arity == Arity::kAtMostOne && join(*flag.given).empty())) {
      value = "True";
    } else {
      const bool is_list = flag.arity == Arity::kOneOrMore || flag.arity == Arity::kAny;
      value = is_list ? concat("[", join(*flag.given), "]") : join(*flag.given);
    }
    value = shown_address(value);
  }
  return values;
}

}  // namespace diptych::cli
