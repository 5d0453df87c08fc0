#include "bench/expander.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"

namespace diptych::bench {
namespace {

constexpr int kMostLevels = 16;

std::string_view take(std::string_view& rest, size_t count) {
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(taken.size());
  return taken;
}

std::string_view leading_name(std::string_view text) {
  if (text.empty() || std::isdigit(static_cast<unsigned char>(text[0])) != 0) return {};
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return text.substr(0, std::ranges::find_if_not(text, is_in_name) - text.begin());
}

// Of the `$NAME` or `${...}` that starts `text`; 0 if none does.
size_t reference_size(std::string_view text) {
  if (!text.starts_with('$')) return 0;
  if (const size_t size = leading_name(text.substr(1)).size(); size > 0) return 1 + size;
  if (!text.starts_with("${")) return 0;
  for (size_t at = 1, open = 0; at < text.size(); ++at) {
    if (text[at] == '{') ++open;
    if (text[at] == '}' && --open == 0) return at + 1;
  }
  fail("a ${ is never closed");
}

}  // namespace

std::string Expander::fill_parameters(std::string_view source) const {
  std::string filled;
  while (!source.empty()) {
    // Graphcore's runner fills slots with Python's `format`, so its files write {{ and }} for plain braces.
    const size_t braces = source.starts_with("{{") ? 2 : 1;
    const size_t end = source.starts_with('{') ? source.find_first_of("{}", braces) : std::string_view::npos;
    const bool closes = end != std::string_view::npos && source.substr(end).starts_with(std::string(braces, '}'));
    const std::string name(closes ? source.substr(braces, end - braces) : "");
    if (closes && (braces == 2 || (parameters_.contains(name) && !filled.ends_with('$')))) {
      filled += braces == 2 ? concat('{', name, '}') : parameters_.at(name);
      source.remove_prefix(end + braces);
    } else {
      filled += take(source, 1);
    }
  }
  return filled;
}

std::string Expander::take_next(std::string_view& rest, bool may_be_unset, int level) {
  const size_t size = reference_size(rest);
  if (size == 0) return std::string(take(rest, 1));
  const std::string_view whole = take(rest, size);
  const std::string_view inside = whole[1] == '{' ? whole.substr(2, size - 3) : whole.substr(1);
  const std::string name(leading_name(inside));
  const std::string_view tail = inside.substr(name.size());
  if (name.empty() || (!tail.empty() && !tail.starts_with(":-"))) {
    if (may_be_unset) return std::string(whole);
    fail(whole, " is not $NAME, ${NAME} or ${NAME:-default}");
  }
  const auto found = variables_.find(name);
  if (found != variables_.end() && (tail.empty() || !found->second.empty())) return found->second;
  if (!tail.empty()) return fill_variables(tail.substr(2), may_be_unset, level + 1);
  if (!may_be_unset) unset_.insert(name);
  return std::string(whole);
}

std::string Expander::fill_variables(std::string_view source, bool may_be_unset, int level) {
  if (level > kMostLevels) fail("defaults are nested more than ", kMostLevels, " levels deep");
  std::string filled;
  while (!source.empty()) filled += take_next(source, may_be_unset, level);
  return filled;
}

std::string Expander::text(std::string_view source) { return fill_variables(fill_parameters(source), false, 0); }

std::string Expander::take_quoted(std::string_view& rest) {
  const char mark = take(rest, 1)[0];
  std::string inside;
  if (mark == '\'') inside = fill_variables(take(rest, rest.find(mark)), true, 0);
  while (!rest.empty() && rest[0] != mark) {
    const bool escapes = rest.starts_with("\\\"") || rest.starts_with("\\\\") || rest.starts_with("\\$");
    inside += escapes ? std::string(take(rest, 2).substr(1)) : take_next(rest, false, 0);
  }
  if (take(rest, 1).empty()) fail("a ", mark, " is never closed");
  return inside;
}

Words Expander::words(std::string_view source) {
  const std::string filled = fill_parameters(source) + ' ';
  Words words;
  std::string word;
  bool is_quoted = false;
  for (std::string_view rest = filled; !rest.empty();) {
    if (rest.starts_with("\\\n")) {
      take(rest, 2);
    } else if (std::isspace(static_cast<unsigned char>(rest[0])) != 0) {
      take(rest, 1);
      if (std::exchange(is_quoted, false) || !word.empty()) words.push_back(std::exchange(word, {}));
    } else if (rest[0] == '\'' || rest[0] == '"') {
      word += take_quoted(rest);
      is_quoted = true;
    } else if (rest[0] == '\\') {
      if (rest.size() == 2) fail("it ends in a backslash");
      word += take(rest, 2).substr(1);
    } else {
      word += take_next(rest, false, 0);
    }
  }
  return words;
}

std::string quote(const Words& words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=/.,:@%").find(c) != std::string_view::npos;
  };
  Words quoted;
  for (const std::string& word : words) {
    const bool plain = !word.empty() && std::ranges::all_of(word, is_plain);
    quoted.push_back(plain ? word : concat('\'', replace_all(word, "'", "'\\''"), '\''));
  }
  return join(quoted, " ");
}

}  // namespace diptych::bench
