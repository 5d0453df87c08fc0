#include "text/subwords.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace diptych {
namespace {

bool starts_character(std::string_view text, size_t place) {
  return place == text.size() || (text[place] & 0xC0) != 0x80;
}

size_t next_character(std::string_view text, size_t place) {
  do ++place;
  while (!starts_character(text, place));
  return place;
}

}  // namespace

Subwords::Subwords(std::vector<std::string> pieces, const std::string& unknown) : pieces_(std::move(pieces)) {
  ids_.reserve(pieces_.size());
  for (int32_t id = 0; id < size(); ++id) {
    ids_[pieces_[id]] = id;
    longest_ = std::max(longest_, pieces_[id].size());
  }
  const std::optional<int32_t> id = find(unknown);
  if (!id) fail("the unk_token '", unknown, "' is not in the vocabulary");
  unknown_ = *id;
}

std::optional<int32_t> Subwords::find(std::string_view piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> pieces_in(const UnorderedJson& vocabulary) {
  std::vector<std::string> pieces(vocabulary.size());
  for (size_t next = 0; const auto& entry : vocabulary.items()) {
    const size_t id = vocabulary.is_array() ? next++ : entry.value().get<size_t>();
    if (id >= pieces.size()) fail("its ids have gaps");
    pieces[id] = vocabulary.is_array() ? entry.value().at(0).get<std::string>() : entry.key();
  }
  return pieces;
}

void WordPiece::encode(std::string_view word, std::vector<int32_t>& ids) const {
  constexpr size_t kMostCharacters = 100;
  size_t characters = 0;
  for (size_t place = 0; place < word.size(); place = next_character(word, place)) ++characters;
  const size_t before = ids.size();
  size_t start = 0;
  for (size_t end = word.size(); end > start && characters <= kMostCharacters;) {
    const std::optional<int32_t> id = starts_character(word, end)
                                          ? find(std::string(start > 0 ? "##" : "").append(word, start, end - start))
                                          : std::nullopt;
    if (id) {
      ids.push_back(*id);
      start = std::exchange(end, word.size());
    } else {
      --end;
    }
  }
  if (start == word.size()) return;
  ids.resize(before);
  ids.push_back(unknown());
}

Unigram::Unigram(const UnorderedJson& model, const std::string& unknown)
    : Subwords(pieces_in(model.at("vocab")), unknown) {
  constexpr double kUnknownPenalty = 10;
  for (const UnorderedJson& piece : model.at("vocab")) scores_.push_back(piece.at(1).get<double>());
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
}

// Viterbi's search. Of two equal sums the first stays, so the order of these loops decides ties as the reference does.
void Unigram::encode(std::string_view word, std::vector<int32_t>& ids) const {
  struct Path {
    double score = 0;
    size_t from = 0;
    int32_t id = -1;
  };
  std::vector<Path> best(word.size() + 1);  // To each byte.
  const auto offer = [&](size_t from, size_t to, int32_t id, double score) {
    score += best[from].score;
    if (best[to].id < 0 || score > best[to].score) best[to] = {score, from, id};
  };
  for (size_t start = 0; start < word.size(); start = next_character(word, start)) {
    const size_t first_end = next_character(word, start);
    for (size_t end = first_end; end <= std::min(word.size(), std::max(first_end, start + longest())); ++end) {
      if (!starts_character(word, end)) continue;
      if (const std::optional<int32_t> id = find(word.substr(start, end - start))) {
        offer(start, end, *id, scores_[*id]);
      } else if (end == first_end) {
        offer(start, end, unknown(), unknown_score_);
      }
    }
  }
  const auto before = std::ssize(ids);
  for (size_t end = word.size(); end > 0; end = best[end].from) {
    if (best[end].id != unknown() || std::ssize(ids) == before || ids.back() != unknown()) ids.push_back(best[end].id);
  }
  std::reverse(ids.begin() + before, ids.end());
}

MergeList::MergeList(const UnorderedJson& model, const std::string& unknown)
    : Subwords(pieces_in(model.at("vocab")), unknown) {
  for (int32_t rank = 0; const UnorderedJson& merge : model.at("merges")) {
    const std::string spelled =
        merge.is_array() ? join(merge.get<std::vector<std::string>>(), " ") : merge.get<std::string>();
    const std::vector<std::string_view> pair = split(spelled, " ");
    const auto left = find(pair.front()), right = find(pair.back()), merged = find(replace_all(spelled, " ", ""));
    if (pair.size() != 2 || !left || !right || !merged)
      fail("the merge '", spelled, "' is not one of two of its pieces");
    merges_[key(*left, *right)] = {rank++, *merged};
  }
}

void MergeList::encode(std::string_view word, std::vector<int32_t>& ids) const {
  std::vector<int32_t> symbols;
  for (size_t start = 0, end = 0; start < word.size(); start = end) {
    end = next_character(word, start);
    const int32_t id = find(word.substr(start, end - start)).value_or(unknown());
    if (id != unknown() || symbols.empty() || symbols.back() != id) symbols.push_back(id);
  }
  const auto merge_at = [&](size_t i) {
    const auto found = i + 1 < symbols.size() ? merges_.find(key(symbols[i], symbols[i + 1])) : merges_.end();
    return found == merges_.end() ? Merge() : found->second;
  };
  std::vector<Merge> open;  // For each symbol and the next.
  open.reserve(symbols.size());
  for (size_t i = 0; i < symbols.size(); ++i) open.push_back(merge_at(i));
  for (;;) {
    const auto i = std::ranges::min_element(open, {}, &Merge::rank) - open.begin();
    if (open[i].rank == Merge().rank) break;
    symbols[i] = open[i].id;
    symbols.erase(symbols.begin() + i + 1);
    open.erase(open.begin() + i + 1);
    open[i] = merge_at(i);
    if (i > 0) open[i - 1] = merge_at(i - 1);
  }
  ids.insert(ids.end(), symbols.begin(), symbols.end());
}

}  // namespace diptych
