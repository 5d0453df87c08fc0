#include "base/suggest.h"

#include <algorithm>

#include "base/strings.h"

namespace diptych {
namespace {

constexpr size_t kLongestWord = 200;
constexpr size_t kMostSuggestions = 3;

std::string plain(std::string_view word) {
  std::string letters = ascii_lower(word);
  std::erase_if(letters, [](char c) { return c == '-' || c == '_' || c == '/' || c == ' '; });
  return letters;
}

// Insertions, deletions, changes and swaps of neighbours.
size_t edits_between(const std::string& a, const std::string& b) {
  std::vector edits(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& least = edits[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      least =
          std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        least = std::min(least, edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

}  // namespace

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known) {
  const std::string word = plain(typed);
  if (word.size() < 2 || word.size() > kLongestWord) return {};
  const size_t most = std::clamp<size_t>(word.size() / 3, 1, 3);
  size_t least = most;
  std::vector<std::string> closest;
  for (const std::string& candidate : known) {
    size_t edits = edits_between(word, plain(candidate));
    if (word.size() >= 4 && plain(candidate).starts_with(word)) edits = std::min(edits, most);
    if (edits < least) closest.clear();
    least = std::min(least, edits);
    if (edits == least && closest.size() < kMostSuggestions) closest.push_back(candidate);
  }
  return closest.empty() ? "" : concat(" Did you mean ", join(closest, " or "), "?");
}

}  // namespace diptych
