#include "data/shards/pattern.h"

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/secrets.h"

namespace diptych {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr int64_t kMaxBraces = 64;
constexpr size_t kMostBytesPerName = 256;

void check_count(size_t count, size_t most) {
  if (count > most) fail_usage("the pattern names more than ", most, " shards");
}

// The first `wanted` in `text` that is not inside braces.
size_t find_outside_braces(std::string_view text, char wanted) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (depth == 0 && text[i] == wanted) return i;
    depth += text[i] == '{' ? 1 : text[i] == '}' ? -1 : 0;
  }
  return kNone;
}

// Empty if `body` is not a range.
std::vector<std::string> expand_range(std::string_view body, size_t most) {
  const std::vector<std::string_view> parts = split(body, "..");
  if (parts.size() != 2 && parts.size() != 3) return {};
  const int64_t first = parse_int(parts[0]).value_or(-1);
  const int64_t last = parse_int(parts[1]).value_or(-1);
  const int64_t step = parts.size() == 3 ? parse_int(parts[2]).value_or(0) : 1;
  if (first < 0 || last < 0 || step < 1) return {};
  const int64_t steps = std::abs(last - first) / step;
  check_count(static_cast<size_t>(steps) + 1, most);

  const auto is_padded = [](std::string_view number) { return number.size() > 1 && number[0] == '0'; };
  const size_t width = is_padded(parts[0]) || is_padded(parts[1]) ? std::max(parts[0].size(), parts[1].size()) : 0;
  std::vector<std::string> numbers;
  for (int64_t i = 0; i <= steps; ++i) {
    const std::string digits = std::to_string(first + (last < first ? -i : i) * step);
    numbers.push_back(std::string(width - std::min(width, digits.size()), '0') + digits);
  }
  return numbers;
}

std::vector<std::string> expand(std::string_view pattern, size_t most);

// The choices that `{body}` stands for.
std::vector<std::string> expand_group(std::string_view body, size_t most) {
  std::vector<std::string> choices = expand_range(body, most);
  if (!choices.empty()) return choices;
  if (find_outside_braces(body, ',') == kNone) {
    choices = expand(body, most);
    for (std::string& choice : choices) choice = concat('{', choice, '}');
    return choices;
  }
  for (size_t comma = 0; comma != kNone; body.remove_prefix(comma + 1)) {
    comma = find_outside_braces(body, ',');
    std::ranges::move(expand(body.substr(0, comma), most), std::back_inserter(choices));
    check_count(choices.size(), most);
  }
  return choices;
}

std::string substitute_variables(std::string_view pattern) {
  std::string out;
  for (size_t at = pattern.find("${"); at != kNone && pattern.find('}', at) != kNone; at = pattern.find("${")) {
    const size_t end = pattern.find('}', at);
    const std::string name = concat("WDS_", pattern.substr(at + 2, end - at - 2));
    if (environment(name).empty()) fail_usage("the shard pattern needs the environment variable ", name);
    out += concat(pattern.substr(0, at), environment(name));
    pattern.remove_prefix(end + 1);
  }
  return out += pattern;
}

std::vector<std::string> expand(std::string_view pattern, size_t most) {
  const size_t open = pattern.find('{');
  if (open == kNone) return {std::string(pattern)};
  const size_t length = find_outside_braces(pattern.substr(open + 1), '}');
  if (length == kNone) fail_usage("the pattern has a '{' that is never closed");

  const std::vector<std::string> choices = expand_group(pattern.substr(open + 1, length), most);
  const std::vector<std::string> tails = expand(pattern.substr(open + length + 2), most);
  check_count(choices.size() * tails.size(), most);
  std::vector<std::string> expanded;
  expanded.reserve(choices.size() * tails.size());
  for (const std::string& choice : choices) {
    for (const std::string& tail : tails) expanded.emplace_back(pattern.substr(0, open)).append(choice).append(tail);
  }
  return expanded;
}

}  // namespace

std::vector<std::string> expand_braces(std::string_view pattern, size_t most) {
  if (std::ranges::count(pattern, '{') > kMaxBraces) fail_usage("the pattern has more than ", kMaxBraces, " braces");
  return expand(pattern, most * kMostBytesPerName / std::max(pattern.size(), kMostBytesPerName));
}

std::vector<std::vector<std::string>> expand_shard_pattern(std::string_view pattern) {
  std::vector<std::vector<std::string>> groups;
  for (const std::string_view part : split(pattern, "::")) {
    if (part.empty()) fail_usage("the shard pattern '", shown_address(pattern), "' has an empty part");
    groups.push_back(expand_braces(substitute_variables(part)));
  }
  return groups;
}

}  // namespace diptych
